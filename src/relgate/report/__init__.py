"""Showing a verdict on the terminal and in files, and the progress of a run while it lasts."""
