"""The local backend: SageMaker training on this machine. `launch.LocalServer` is its door."""
