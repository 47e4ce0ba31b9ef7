"""Stand in for TensorFlow where it must not be imported. Exit in a way that no `except` can catch."""

import os

os.write(2, b"TensorFlow was imported before the arguments were checked.\n")
os._exit(70)
