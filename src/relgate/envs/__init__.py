"""The envs that tests run in. Each has a pinned Python and two venvs, installed from hashed locks."""
