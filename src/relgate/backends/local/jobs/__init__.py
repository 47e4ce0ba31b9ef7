"""What happens to a job between its creation and its end.

Each kind of job has a module here with a subclass of `base.SageMakerJob`, and a class of operations in
`api.sagemaker`. Nothing here knows about HTTP.
"""
