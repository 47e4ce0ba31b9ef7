"""Judging a run folder from its files alone."""

from datetime import UTC, date, datetime
from pathlib import Path

from msgspec.structs import replace

from relgate.config import Waiver
from relgate.plan.model import Plan
from relgate.run import closing
from relgate.run.assignments import Assignment
from relgate.verdict import admission, decision, evidence
from relgate.verdict.evidence import Evidence
from relgate.verdict.model import Verdict
from relgate.verdict.shardfile import Stamp


def today() -> date:
    return datetime.now(UTC).date()


def judge(run_dir: Path, plan: Plan, written: list[Waiver]) -> Verdict:
    closing.recover(run_dir, plan)
    return decision.decide(plan, evidence.gather(run_dir), written, today())


def launches(run_dir: Path, plan: Plan) -> list[Stamp]:
    """Return the plan's launches that have a report, oldest first."""
    return [report.stamp for report in admission.admit(plan, evidence.gather(run_dir))[0]]


def judge_part(
    run_dir: Path, plan: Plan, written: list[Waiver], suite: str, parts: list[Assignment]
) -> Verdict:
    """The verdict of one CI job: PASS at best, on its own part of the plan."""
    found = evidence.gather(run_dir)
    launches = [each for each in found.launches if any(part.overlaps(each.stamp) for part in parts)]
    own = Evidence(
        reports=[each for each in found.reports if any(part.overlaps(each.stamp) for part in parts)],
        launches=launches,
        damaged={
            name: why
            for name, why in found.damaged.items()
            if any(each.stamp.id == name for each in launches)
        },
    )
    places = {(part.env, region) for part in parts for region in ("", *part.regions)}
    required = [each for each in plan.required if each.suite == suite and (each.env, each.region) in places]
    part = replace(
        plan,
        scope=suite,
        regions=[region for region in plan.regions if any(region in each.regions for each in parts)],
        suites={suite: replace(plan.suites[suite], blocking=True)},
        required=required,
        partial=True,
        left_out=sum(1 for each in plan.required if each.regions)
        - sum(1 for each in required if each.regions),
    )
    return decision.decide(part, own, written, today())
