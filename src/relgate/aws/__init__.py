"""What a run on AWS asks of the account before it starts, and how it finds its jobs again."""
