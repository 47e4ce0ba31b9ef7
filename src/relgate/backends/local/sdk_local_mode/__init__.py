"""A stand-in for `docker`, which lets the SDK's local mode train on the backend's hosts."""
