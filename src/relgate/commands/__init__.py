"""What each command other than `run` does. `relgate.cli` declares their options."""
