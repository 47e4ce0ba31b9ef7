"""A release gate for SageMaker training images, toolkits and the SDK."""
