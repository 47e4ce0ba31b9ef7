"""The environment variables through which the processes of a shard find their way."""

# The shard's settings.json and journal.jsonl, and the worker that a process is or descends from.
# A worker sets them once, before any test runs, and reads them never again.
CONFIG = "RELGATE_SETTINGS"
JOURNAL = "RELGATE_JOURNAL"
WORKER = "RELGATE_WORKER"
# The position of a worker's region and image in the shard's `worker_specs`.
WORKER_SPEC = "RELGATE_WORKER_SPEC"
# The candidate image that the SDK's local mode is to run, if there is one.
IMAGE = "RELGATE_IMAGE"
# The folder that holds the driver's copy of this package.
PLUGIN_FOLDER = "RELGATE_PLUGIN_DIR"

OF_A_WORKER = (CONFIG, JOURNAL, WORKER, WORKER_SPEC, IMAGE)
