"""The images of ROS bags and MCAP files."""
