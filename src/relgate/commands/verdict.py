"""relgate verdict and relgate verify: judging a run again from its files alone."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from relgate import config, files
from relgate.backends.base import get_backend
from relgate.candidate import Candidate
from relgate.errors import GateError
from relgate.evidence import external_junit, run_folder
from relgate.plan.model import Plan
from relgate.report import exports, publishing, terminal
from relgate.text import listed
from relgate.verdict.decide import decide, decide_without_plan
from relgate.verdict.model import Decision, Verdict


def judge_run(given: Path | None, *, out: Path | None, waivers_file: Path | None) -> Verdict:
    """Judge a run, by default the latest, and write its reports into its own folder or into `out`."""
    folder = given or run_folder.reports_here() / run_folder.LATEST
    if not out and (folder / run_folder.SHARDS).is_dir():  # Its plan may turn out to be unreadable.
        publishing.withdraw(folder)
    run_dir, _, verdict = _judge(given, waivers_file)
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
    results, problems = external_junit.read(patterns, exclude=merged, expect=expect)
    verdict = decide_without_plan(results, problems, allow_skips, waivers, config.today())
    publishing.publish(verdict, out)
    return verdict


def verify(
    given: Path,
    *,
    wheels: Sequence[str],
    images: Sequence[str],
    commit: str | None,
    accept_local: bool,
    waivers_file: Path | None,
) -> int:
    """Print whether the run is a GO for exactly these things, and return the exit code."""
    _, plan, verdict = _judge(given, waivers_file)

    def without_env(text: str) -> str:
        """The ENV=WHEEL and ENV=IMAGE that the run was given are understood too."""
        env, _, rest = text.partition("=")
        return rest if env in plan.envs else text

    objections = [
        *_objections_to_run(verdict, accept_local=accept_local),
        *_objections_to_source(plan.candidate, commit),
        *_objections_to_wheels(plan.candidate, [Path(without_env(wheel)) for wheel in wheels]),
        *_objections_to_images(plan, [without_env(image) for image in images]),
    ]
    if objections:
        terminal.echo("\n  ".join(["NOT VERIFIED", *objections]))
        return verdict.decision.exit_code or 1
    things = ", ".join([f"commit {plan.candidate.commit[:12]}", *wheels, *images])
    where = "AWS" if verdict.real_aws else "a local backend"
    terminal.echo(f"VERIFIED: run {verdict.run_id} is a GO on {where} for {things}.")
    return 0


def _judge(given: Path | None, waivers_file: Path | None) -> tuple[Path, Plan, Verdict]:
    run_dir, plan = run_folder.find_run(given, run_folder.reports_here())
    waivers = config.find_waivers(waivers_file, Path.cwd(), run_dir)
    return run_dir, plan, decide(plan, run_folder.read_evidence(run_dir, plan), waivers, config.today())


def _objections_to_run(verdict: Verdict, *, accept_local: bool) -> Iterator[str]:
    if verdict.decision is Decision.PASS:
        yield f"The run was of the suite {verdict.scope} alone, not of the whole release."
    elif verdict.decision is not Decision.GO:
        yield f"As of today the run is {verdict.decision}: {' '.join(verdict.reasons)}"
    if not accept_local and not verdict.real_aws:
        where = "on the local backend" if verdict.is_local else "against a stand-in for AWS"
        yield f"The run was {where}, not on real AWS. To accept that, add --backend local."


def _objections_to_source(candidate: Candidate, commit: str | None) -> Iterator[str]:
    if candidate.git_error:
        yield (
            f"The run's source may have had uncommitted changes, because {candidate.git_error}. "
            "Fix that, and run the release again."
        )
    elif not candidate.commit:
        yield "The run's source was in no git commit. Commit it, and run the release again."
    elif candidate.uncommitted:
        yield (
            f"The run's source had uncommitted changes: {listed(candidate.uncommitted)}. "
            "Commit them, and run the release again."
        )
    if commit is not None and (len(commit) < 7 or not candidate.commit.startswith(commit.lower())):
        yield f"The run was of the commit {candidate.commit or 'none'}, not {commit}."


def _objections_to_wheels(candidate: Candidate, paths: Sequence[Path]) -> Iterator[str]:
    for path in paths:
        if not path.is_file():
            raise GateError(f"There is no wheel at {files.shown(path)}. Check the path.")
        if (sha256 := files.sha256(path)) not in [wheel.sha256 for wheel in candidate.wheels]:
            tested = ", ".join(f"{wheel.file} ({wheel.sha256[:12]})" for wheel in candidate.wheels)
            yield (
                f"The wheel {path.name} has the hash {sha256[:12]}, "
                f"but the run tested {tested or 'no wheel'}."
            )


def _objections_to_images(plan: Plan, names: Sequence[str]) -> Iterator[str]:
    tested = {image.name: image for image in plan.candidate.images}
    digests = [image.digest for image in tested.values()]
    for name in names:
        if "sha256:" in name:
            digest = name[name.index("sha256:") :]
        else:  # A tag is resolved now, since it may have moved after the run.
            digest, _ = get_backend(plan.backend).pin_image(
                tested[name].named if name in tested else {"": name}
            )
        if digest not in digests:
            yield f"The image {name} is {digest}, but the run tested {', '.join(digests) or 'no image'}."
