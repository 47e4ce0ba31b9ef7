"""Load relgate's fixtures and markers. Fixtures that several suites share go here too."""

import importlib.util

pytest_plugins = ["pytest_relgate"] if importlib.util.find_spec("pytest_relgate") else []
