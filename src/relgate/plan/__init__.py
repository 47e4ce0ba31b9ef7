"""The plan: what a run must show, frozen before it starts."""
