"""Tracking, limiting and stopping the jobs that tests start through botocore."""
