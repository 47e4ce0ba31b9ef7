"""Running a plan: envs, shards, the janitor and the run folder."""
