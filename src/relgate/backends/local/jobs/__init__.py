"""What happens to a job or an endpoint between its creation and its end.

Each kind has a module here with a subclass of `base.SageMakerResource`, and a class of operations in `api`.
Nothing here knows how the SageMaker API is sent over HTTP.
"""
