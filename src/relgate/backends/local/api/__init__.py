"""The AWS APIs that the backend serves. A request passes from `daemon` through `server` to `sagemaker`."""
