"""What the driver and the processes of a shard tell each other, and how it is stored."""
