"""Recording and limiting the jobs that tests start through botocore."""
