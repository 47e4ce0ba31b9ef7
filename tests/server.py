"""Runs `relgate serve` in place of an AWS account, for the tests of `--backend aws`."""

import shlex

import boto3


class Server:
    def __init__(self, repo, *faults, options=()):
        self._process = repo.start(
            "serve", "--port", 0, *options, *(word for fault in faults for word in ("--fault", fault))
        )
        self.variables = {}
        for line in self._process.stdout:
            if line.startswith("export "):
                self.variables.update([shlex.split(line)[1].split("=", 1)])
            elif self.variables and not line.startswith("unset "):
                break
        repo.variables |= {name: value for name, value in self.variables.items() if name.startswith("AWS_")}

    def client(self, service="sagemaker", region="us-west-2"):
        keys = (self.variables[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        return boto3.Session(*keys, region_name=region).client(
            service, endpoint_url=self.variables["AWS_ENDPOINT_URL"]
        )

    def jobs(self):
        """Return the status of every training job, by the job's name."""
        summaries = self.client().list_training_jobs(MaxResults=100)["TrainingJobSummaries"]
        return {job["TrainingJobName"]: job["TrainingJobStatus"] for job in summaries}

    def stop(self):
        self._process.terminate()
        self._process.communicate()
