"""Runs the workflow that `relgate init` has written into a project, with a new clone for each of its jobs.

The shell steps run as they are written. The actions and expressions that the workflow uses are imitated.
"""

import fnmatch
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from harness import Repo
from relgate.commands import init


class Workflow:
    def __init__(self, repo, folder, backend="", **values):
        """`values` are further expressions, with "_" for the first dot, such as vars_AWS_ROLE_ARN."""
        self._repo, self._root = repo, folder
        self._definition = yaml.safe_load((repo.root / init.WORKFLOW).read_text())
        self._values = {"inputs.backend": backend} | {key.replace("_", ".", 1): values[key] for key in values}
        self._attempt = 0
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        self.clones, self.failed, self.output, self.steps = {}, [], "", []
        self.matrix_of = {}  # The name of the workflow's job that each shard belongs to.
        self.lost_uploads = set()  # The names of the jobs whose uploads are not to arrive.
        (folder / "bin").mkdir()
        for program in ("pip", "sudo"):  # The test's own venv has what the steps would install.
            self.break_program(program, broken=False)
        self.earlier = []  # For each artifact of an earlier run, its folder and how GitHub's API lists it.
        (folder / "bin/gh").write_text(f'#!/bin/sh\ncat "{folder}/listed/${{2##*name=}}"')
        (folder / "bin/gh").chmod(0o755)

    def keep(self, artifact, run_id, *, expired=False, from_fork=False):
        """Make an artifact of another workflow's run available, as that of an earlier run of this one."""
        run = {"id": run_id, "repository_id": 1, "head_repository_id": 2 if from_fork else 1}
        self.earlier.append((artifact, {"name": artifact.name, "expired": expired, "workflow_run": run}))
        return self

    def break_program(self, name, *, broken=True):
        (self._root / "bin" / name).unlink(missing_ok=True)
        (self._root / "bin" / name).symlink_to(shutil.which("false" if broken else "true"))

    def run(self, *only):
        """Run the workflow. With names, run those jobs and the verdict again, as the next attempt."""
        self._attempt += 1
        self._values["github.run_attempt"] = str(self._attempt)
        self._folder = self._root / f"attempt-{self._attempt}"
        self._folder.mkdir()
        (self._root / "listed").mkdir(exist_ok=True)
        for name in ("baseline.local", "baseline.aws"):
            listed = [entry for _, entry in self.earlier if entry["name"] == name]
            (self._root / "listed" / name).write_text(json.dumps({"artifacts": listed}))
        self.failed = [name for name in self.failed if name not in (*only, "verdict")]
        for name, job in self._definition["jobs"].items():
            condition, entries = job.get("if", "'always true'"), [{"name": name}]
            if not self._value(condition) or (condition != "always()" and {*self.failed} & {"build", "plan"}):
                continue
            if "strategy" in job:
                entries = json.loads(self._value(re.search(r"\((.*)\)", job["strategy"]["matrix"])[1]))[
                    "include"
                ]
                self.matrix_of |= {entry["name"]: name for entry in entries}
            for entry in entries:
                if not only or entry["name"] in (*only, "verdict"):
                    self._run_job(name, job, entry)
            has_failed = any(entry["name"] in self.failed for entry in entries)
            self._values[f"needs.{name}.result"] = "failure" if has_failed else "success"
        return self

    def _run_job(self, name, job, entry):
        clone = self.clones[entry["name"]] = Repo(self._folder / entry["name"])
        temporary = self._folder / f"{entry['name']}.tmp"
        temporary.mkdir()
        self._values |= {f"matrix.{key}": value for key, value in entry.items()} | {"runner.temp": temporary}
        for step in job["steps"]:
            variables = self._definition["env"] | job.get("env", {}) | step.get("env", {})
            variables = {key: self._fill(value) for key, value in variables.items()}
            self._values |= {f"env.{key}": value for key, value in variables.items()}
            condition = step.get("if", "'always true'")
            if not self._value(condition) or (entry["name"] in self.failed and "always()" not in condition):
                continue
            self.steps.append((entry["name"], step.get("uses") or step["run"]))
            if "upload" in step.get("uses", "") and entry["name"] in self.lost_uploads:
                self.failed.append(entry["name"])
            elif "uses" in step:
                options = {key: self._fill(value) for key, value in step.get("with", {}).items()}
                self._act(step["uses"].partition("@")[0], options, clone.root)
            elif not self._run_script(step, clone, variables, temporary) and not step.get(
                "continue-on-error"
            ):
                self.failed.append(entry["name"])
        for key, value in job.get("outputs", {}).items():
            self._values[f"needs.{name}.outputs.{key}"] = self._fill(value)

    def _run_script(self, step, clone, variables, temporary):
        outputs = temporary / "outputs"
        outputs.write_text("")
        clone.variables = (
            self._repo.variables
            | variables
            | {"RUNNER_TEMP": str(temporary), "GITHUB_OUTPUT": str(outputs)}
            | {"GITHUB_SHA": self._repo.git("rev-parse", "HEAD"), "GITHUB_RUN_ATTEMPT": str(self._attempt)}
        )
        script = f'PATH="{self._root}/bin:{Path(sys.executable).parent}:$PATH"\n{step["run"]}'
        done = clone.finish(clone.start_program("bash", "-eo", "pipefail", "-c", script))
        self.output += done.output
        for key, value in re.findall(r"(?m)^(\w+)=(.*)", outputs.read_text()):
            self._values[f"steps.{step['id']}.outputs.{key}"] = value
        return done.code == 0

    def _act(self, action, options, root):
        if action == "actions/checkout":
            subprocess.run(["git", "clone", "-q", self._repo.root, root], check=True)
        elif action == "actions/upload-artifact":
            paths = [root / line for line in options["path"].splitlines()]
            base = paths[0] if paths[0].is_dir() else paths[0].parent
            target = self.artifacts / options["name"]
            target.mkdir()
            for path in [found for given in paths for found in given.parent.glob(given.name)]:
                if path.is_dir():
                    shutil.copytree(path, target / path.relative_to(base), dirs_exist_ok=True)
                else:
                    shutil.copy(path, target)
        elif "run-id" in options:
            by_run = {str(entry["workflow_run"]["id"]): folder for folder, entry in self.earlier}
            shutil.copytree(by_run[options["run-id"]].with_name(options["name"]), root / options["path"])
        elif action == "actions/download-artifact":
            names = [path.name for path in self.artifacts.iterdir()]
            for name in fnmatch.filter(names, options.get("pattern") or options["name"]):
                shutil.copytree(self.artifacts / name, root / options["path"], dirs_exist_ok=True)

    def _fill(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: str(self._value(match[1])), str(text))

    def _value(self, expression):
        if " || " in expression:
            return next(filter(None, map(self._value, expression.split(" || "))), "")
        if " && " in expression:
            values = list(map(self._value, expression.split(" && ")))
            return values[-1] if all(values) else ""
        if " == " in expression:
            return len(set(map(self._value, expression.split(" == ")))) == 1
        if expression.startswith("'"):
            return expression.strip("'")
        return expression == "always()" or self._values.get(expression, "")
