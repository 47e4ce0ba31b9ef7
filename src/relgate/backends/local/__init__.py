"""The local backend, which runs SageMaker jobs on this machine. Start it with `launch.LocalServer`."""
