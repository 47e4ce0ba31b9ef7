"""Keeps S3's objects and the jobs' logs on disk. moto, which serves both, would keep them in memory."""
