"""ROS 1 bags, ROS 2 bags and MCAP files.

The readers of rosbags find a message by its time, from an index that each must hold and that a cut file
lacks. So the containers are walked here, once, and a frame is then read from its place with nothing open.
"""

RECORDING_SUFFIXES = frozenset({".bag", ".mcap", ".db3"})
