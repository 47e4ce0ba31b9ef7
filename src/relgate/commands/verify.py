"""relgate verify: whether a run, judged again today, is a GO for exactly what is to be published."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from relgate import files
from relgate.backends.base import get_backend
from relgate.candidate import Candidate, git, waiver_files, wheel_paths
from relgate.candidate.waiver_files import Waivers
from relgate.commands.verdict import checkout_of, judge
from relgate.config import WAIVERS_FILE
from relgate.errors import GateError
from relgate.evidence import run_folder
from relgate.plan.model import Plan
from relgate.report import terminal
from relgate.text import listed, sentence
from relgate.verdict import explain, explain_metrics
from relgate.verdict.model import Decision, Verdict

_SHORTEST_HASH = 7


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
    run_dir, plan = run_folder.find_run(given, run_folder.reports_here())
    root = checkout_of(run_dir)
    later_commit, other_commit = ("", "") if commit is None else _compare_commit(plan.candidate, commit, root)
    waivers = waiver_files.find(
        root, plan.candidate.commit, plan.waivers, given=waivers_file, commit=later_commit
    )
    verdict = judge(run_dir, plan, waivers)

    def without_env(text: str) -> str:
        """The ENV=WHEEL and ENV=IMAGE that the run was given are understood too."""
        env, _, rest = text.partition("=")
        return rest if env in plan.envs else text

    paths = [Path(wheel_paths.split_extras(without_env(wheel))[0]) for wheel in wheels]
    if root and not paths:
        paths = wheel_paths.matching(root, plan.candidate_config.wheels)
    objections = [
        *_objections_to_run(verdict, waivers.limitation, accept_local=accept_local),
        *_objections_to_source(plan.candidate),
        *filter(None, [other_commit]),
        *_objections_to_wheels(plan.candidate, paths),
        *_objections_to_images(plan, [without_env(image) for image in images]),
    ]
    if verdict.uncommitted_waivers and waivers.is_commit_known and not waivers_file:
        objections.append(
            "It relies on a waiver that is not committed, in the run's commit or in one that follows it. "
            f"Commit {WAIVERS_FILE}, or accept the file as it is with --waivers {WAIVERS_FILE}."
        )
    remarks = list(_remarks(plan, verdict, waivers, wheels_checked=bool(paths)))
    if objections:
        terminal.echo("\n  ".join(["NOT VERIFIED", *objections, *remarks]))
        return verdict.decision.exit_code or 1
    things = [
        f"commit {(later_commit or plan.candidate.commit)[:12]}",
        *(wheels or map(files.shown, paths)),
        *images,
    ]
    if later_commit:
        tested = plan.candidate.commit[:12]
        remarks.insert(0, f"The run was of the commit {tested}. Since then only the waivers have changed.")
    where = "AWS" if verdict.real_aws else "a local backend"
    terminal.echo(
        "\n  ".join([f"VERIFIED: run {verdict.run_id} is a GO on {where} for {', '.join(things)}.", *remarks])
    )
    return 0


def _remarks(plan: Plan, verdict: Verdict, waivers: Waivers, *, wheels_checked: bool) -> Iterator[str]:
    """Yield what whoever publishes should know that the decision rests on."""
    for waiver in verdict.waivers:
        is_uncommitted = waiver in verdict.uncommitted_waivers and waivers.is_commit_known
        kind = "An uncommitted waiver" if is_uncommitted else "A waiver"
        yield sentence(
            f'{kind} of {waiver.owner} excuses "{waiver.test}" until {waiver.expires}: {waiver.reason}'
        )
    if verdict.waivers and not waivers.is_commit_known:
        yield (
            "It is not known whether those waivers were committed, because an earlier relgate planned "
            "the run and git does not have its commit here."
        )
    if waivers.limitation and verdict.waivers and not any(result.blocks for result in verdict.results):
        yield waivers.limitation
    if verdict.not_covered and not verdict.decision.exit_code:
        yield explain.not_covered(verdict.not_covered)
    yield from explain_metrics.summary(plan, verdict) if not verdict.decision.exit_code else ()
    yield from verdict.candidate_notices
    if plan.candidate.wheels and not wheels_checked:
        tested = listed([f"{wheel.file} ({wheel.sha256[:12]})" for wheel in plan.candidate.wheels])
        yield f"No file was compared with the tested {tested}. Give the one that you publish with --wheel."


def _compare_commit(candidate: Candidate, revision: str, root: Path | None) -> tuple[str, str]:
    """Return the commit if it is a later one with only other waivers, or else any objection to it."""
    if len(revision) >= _SHORTEST_HASH and candidate.commit.startswith(revision.lower()):
        return "", ""
    differs = f"The run was of the commit {candidate.commit or 'none'}, not {revision}."
    try:
        commit = git.resolve(root or Path.cwd(), revision)
    except git.GitError:
        no_checkout = "There is no checkout here to look that up in. Run this in one, or give the run's hash."
        return "", f"{differs} {'git knows no such commit here.' if root else no_checkout}"
    if commit == candidate.commit:
        return "", ""
    if not root or not candidate.commit:
        return "", differs
    why = waiver_files.why_not_only_waivers(root, candidate.commit, commit)
    return ("", f"{differs} {why}") if why else (commit, "")


def _objections_to_run(verdict: Verdict, limitation: str, *, accept_local: bool) -> Iterator[str]:
    if verdict.decision is Decision.PASS:
        yield f"The run was of the suite {verdict.scope} alone, not of the whole release."
    elif verdict.decision is not Decision.GO:
        yield f"As of today the run is {verdict.decision}: {' '.join(verdict.reasons)}"
        if limitation and any(result.blocks for result in verdict.results):
            yield limitation
    if not accept_local and not verdict.real_aws:
        where = "on the local backend" if verdict.is_local else "against a stand-in for AWS"
        yield f"The run was {where}, not on real AWS. To accept that, add --backend local."


def _objections_to_source(candidate: Candidate) -> Iterator[str]:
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


def _objections_to_wheels(candidate: Candidate, paths: Sequence[Path]) -> Iterator[str]:
    for path in paths:
        if not path.is_file():
            raise GateError(f"There is no wheel at {files.shown(path)}. Check the path.")
        if path.name in candidate.untested_builds:
            yield f"The run did not test {path.name}. To verify the other wheels, give each with --wheel."
        elif (sha256 := files.sha256(path)) not in [wheel.sha256 for wheel in candidate.wheels]:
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
