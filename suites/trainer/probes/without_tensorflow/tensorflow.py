"""Takes TensorFlow's place where it must not be imported, and cannot be caught."""

import os

os.write(2, b"TensorFlow was imported before the arguments were checked.\n")
os._exit(70)
