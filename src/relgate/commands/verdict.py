"""relgate verdict: judging a run again from its files alone, or judging another tool's JUnit files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from relgate import config, files
from relgate.candidate import waiver_files
from relgate.candidate.waiver_files import Waivers
from relgate.errors import GateError
from relgate.evidence import external_junit, run_folder
from relgate.plan.model import Plan
from relgate.report import exports, publishing
from relgate.verdict.decide import decide, decide_without_plan
from relgate.verdict.model import SuiteText, Verdict


def judge_run(given: Path | None, *, out: Path | None, waivers_file: Path | None) -> Verdict:
    """Judge a run, by default the latest, and write its reports into its own folder or into `out`."""
    folder = given or run_folder.reports_here() / run_folder.LATEST
    if not out and (folder / run_folder.SHARDS).is_dir():  # Its plan may turn out to be unreadable.
        publishing.withdraw(folder)
    run_dir, plan = run_folder.find_run(given, run_folder.reports_here())
    waivers = waiver_files.find(checkout_of(run_dir), plan.candidate.commit, plan.waivers, given=waivers_file)
    verdict = judge(run_dir, plan, waivers)
    if waivers.limitation and any(result.blocks for result in verdict.results):
        verdict = replace(verdict, notices=[*verdict.notices, waivers.limitation])
    publishing.publish(verdict, out or run_dir, run_dir=run_dir)
    return verdict


def judge_junit(
    patterns: Sequence[str],
    *,
    out: Path,
    expect: int | None,
    allow_skips: Mapping[str, str],
    waivers_file: Path | None,
) -> Verdict:
    """Judge any tool's JUnit files, and write the reports into `out`."""
    waivers, merged = config.find_waivers(waivers_file), out / exports.JUNIT
    if merged.is_file() and not exports.is_merged_junit(merged):
        raise GateError(
            f"{files.shown(merged)} is not relgate's, and would be overwritten. Give another --out."
        )
    texts: list[SuiteText] = []
    results, problems = external_junit.read(patterns, exclude=merged, expect=expect, suite_texts=texts)
    verdict = decide_without_plan(results, problems, allow_skips, waivers, config.today())
    verdict = replace(verdict, suite_texts=texts)
    publishing.publish(verdict, out)
    return verdict


def judge(run_dir: Path, plan: Plan, waivers: Waivers) -> Verdict:
    evidence = run_folder.read_evidence(run_dir, plan)
    return decide(plan, evidence, waivers.written, config.today(), committed_waivers=waivers.committed)


def checkout_of(run_dir: Path) -> Path | None:
    """Return the root of the project that holds the current folder, or else the run's folder."""
    return config.find_root(Path.cwd()) or config.find_root(run_dir)
