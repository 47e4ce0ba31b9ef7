"""What each Python process of a shard sets up for itself: its context, locks and guards."""
