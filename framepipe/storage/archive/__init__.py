"""tar and zip files as folders."""
