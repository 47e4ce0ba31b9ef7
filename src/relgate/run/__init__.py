"""Running a plan. Start reading at `orchestrator.run`."""
