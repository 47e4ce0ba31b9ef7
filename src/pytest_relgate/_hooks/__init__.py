"""The pytest hooks that observe a shard: collection, scheduling, recording and time limits."""
