"""Is this a GO for the very thing that is about to be published?"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from relgate import files
from relgate.backends.client import AwsClient
from relgate.candidate import Candidate
from relgate.errors import GateError
from relgate.text import (
    listed,
)
from relgate.verdict.model import Decision, Verdict


def objections(
    verdict: Verdict, *, backend: str, wheels: Sequence[Path], images: Sequence[str], commit: str | None
) -> Iterator[str]:
    candidate = verdict.candidate
    if verdict.decision is Decision.PASS:
        yield f"The run was of the suite {verdict.scope} alone, not of the whole release."
    elif verdict.decision is not Decision.GO:
        yield f"As of today the run is {verdict.decision}: {' '.join(verdict.reasons)}"
    if backend == "aws" and not verdict.real_aws:
        where = "on the local backend" if verdict.backend == "local" else "against a stand-in for AWS"
        yield f"The run was {where}, not on real AWS. To accept that, add --backend local."
    if not candidate.commit:
        yield "The run's source was in no git commit. Commit it, and run the release again."
    elif candidate.uncommitted:
        yield (
            f"The run's source had uncommitted changes: {listed(candidate.uncommitted)}. "
            "Commit them, and run the release again."
        )
    if commit is not None and (len(commit) < 7 or not candidate.commit.startswith(commit.lower())):
        yield f"The run was of the commit {candidate.commit or 'none'}, not {commit}."
    yield from _wheels(candidate, wheels)
    tested = [image.digest for image in candidate.images]
    for image in images:
        if (digest := _digest(image, verdict)) not in tested:
            yield f"The image {image} is {digest}, but the run tested {', '.join(tested) or 'no image'}."


def _wheels(candidate: Candidate, paths: Sequence[Path]) -> Iterator[str]:
    for path in paths:
        if not path.is_file():
            raise GateError(f"There is no wheel at {files.shown(path)}. Check the path.")
        if (digest := files.sha256(path)) not in [wheel.sha256 for wheel in candidate.wheels]:
            tested = ", ".join(f"{wheel.file} ({wheel.sha256[:12]})" for wheel in candidate.wheels)
            yield (
                f"The wheel {path.name} has the hash {digest[:12]}, "
                f"but the run tested {tested or 'no wheel'}."
            )


def _digest(image: str, verdict: Verdict) -> str:
    """A tag is looked up now, since it may have moved after the run."""
    if "sha256:" in image:
        return image[image.index("sha256:") :]
    named = next((each.named for each in verdict.candidate.images if each.name == image), {"": image})
    if verdict.backend == "aws":
        from relgate.aws import images

        return images.pin(named, AwsClient())[0]
    from relgate.backends.local.images import pin

    return pin(named)[0]
