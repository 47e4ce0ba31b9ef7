"""The names of the environment variables that relgate sets or reads."""

from pytest_relgate._process import imports

# The shard's settings.json and journal.jsonl, and the worker that a process is or descends from.
# A worker sets them once, before any test runs, and never reads them again.
CONFIG = "RELGATE_SETTINGS"
JOURNAL = "RELGATE_JOURNAL"
WORKER = "RELGATE_WORKER"
# The position of a worker's region and image in the shard's `worker_specs`.
WORKER_SPEC = "RELGATE_WORKER_SPEC"
# The candidate image that the SDK's local mode is to run, if there is one.
IMAGE = "RELGATE_IMAGE"
# The file in which a process records its imports of a candidate wheel's modules.
IMPORTS = imports.VARIABLE
# The folder that holds the driver's copy of this package.
PLUGIN_FOLDER = "RELGATE_PLUGIN_DIR"

# AWS's own suites read the image under test and the execution role from these.
TEST_IMAGE_URI = "TEST_IMAGE_URI"
SM_ROLE_ARN = "SM_ROLE_ARN"

# The folder of the installed envs. Users set this one, and the one below.
ENVS_DIR = "RELGATE_ENVS_DIR"
# How the local backend runs the hosts of a job: "namespaces" or "processes".
HOSTS = "RELGATE_HOSTS"
# The folder of the installed envs that nox's --envdir leads to. ENVS_DIR overrides it.
NOX_ENVS_DIR = "RELGATE_NOX_ENVS_DIR"
# The nox session that a shard's noxfile is to define, as JSON.
SESSION = "RELGATE_SESSION"

OF_A_WORKER = (CONFIG, JOURNAL, WORKER, WORKER_SPEC, IMAGE, IMPORTS)
