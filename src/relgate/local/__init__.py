"""The local backend: SageMaker training on this machine. `launch.LocalBackend` is its door."""
