"""Print each of the installed framepipe's requirements, pinned to its lower bound.

torch is left out, since a second one is gigabytes more to install.
"""

from importlib.metadata import requires

for requirement in requires("framepipe"):
    if ";" not in requirement and not requirement.startswith("torch"):
        pinned = requirement.replace(">=", "==")
        print(pinned)
        # Users' projects often bring this build, which writes over the headless one's files.
        if pinned.startswith("opencv-python-headless"):
            print(pinned.replace("-headless", ""))
