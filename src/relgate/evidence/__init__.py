"""The files that a verdict is made from: run folders, the reports of shards, and any tool's JUnit."""
