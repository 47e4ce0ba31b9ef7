"""Where the jobs of a run go: to SageMaker, or to the local backend that stands in for it."""
