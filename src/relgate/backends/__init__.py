"""Where the jobs of a run go: to SageMaker, or to the local backend that stands in for it.

This file imports nothing, because scripts below it run inside a job's runtime, without relgate's packages.
"""
