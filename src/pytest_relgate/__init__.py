"""The part of relgate that runs inside an env: fixtures, markers, pytest hooks and job tracking.

Importing the package loads neither pytest nor boto3, so that the driver can share its events.
It may be imported before pytest starts, hence: PYTEST_DONT_REWRITE
"""

pytest_plugins = ["pytest_relgate.plugin"]
