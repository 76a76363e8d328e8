"""The index of a video's packets and frames."""
