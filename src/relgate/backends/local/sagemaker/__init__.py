"""The SageMaker API: checking, answering and paging requests."""
