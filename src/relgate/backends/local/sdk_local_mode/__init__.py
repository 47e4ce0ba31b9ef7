"""A stand-in for `docker`, which lets the SDK's local mode run on the backend's hosts."""
