"""Print the installed framepipe's requirements, and Ray, each pinned to its lower bound.

torch is left out, since a second one is gigabytes more to install.
"""

from importlib.metadata import requires

for line in requires("framepipe"):
    requirement, _, marker = line.partition(";")
    if marker.strip() in ("", 'extra == "ray"') and not requirement.startswith("torch"):
        pinned = requirement.replace(">=", "==")
        print(pinned)
        # Users' projects often bring this build, which shares its files with the headless one.
        if pinned.startswith("opencv-python-headless"):
            print(pinned.replace("-headless", ""))
