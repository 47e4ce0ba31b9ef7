"""The one family of errors that users are meant to see, and a hint for misspelt words."""

import difflib
import errno
from collections.abc import Collection, Iterable


class GateError(Exception):
    """Bad usage or configuration. The message names the place, the cause and the remedy."""

    exit_code = 2


class Undecidable(GateError):
    """This machine or account cannot do what a verdict needs."""

    exit_code = 3


def remedy_for(error: OSError) -> str:
    """Return a sentence that says what to do about an error of the operating system."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space, then run the command again."
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return "Correct the permissions, then run the command again."
    return "Correct that, then run the command again."


def check_choice(word: str, choices: Collection[str], problem: str) -> None:
    """Refuse a word that is not one of the choices. The message is `problem`, followed by a suggestion."""
    if word not in choices:
        raise GateError(f"{problem} {suggest(word, choices)}")


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice nearest to a misspelt word, or all of them if none is near."""
    names = list(dict.fromkeys(choices))
    nearness = {
        name: difflib.SequenceMatcher(None, word.casefold(), name.casefold()).ratio() for name in names
    }
    nearest = max(names, key=nearness.__getitem__, default=None)
    if nearest is None:
        return "There are none."
    if nearness[nearest] >= 0.5 or len(names) > 20:
        return f'Did you mean "{nearest}"?'
    return f"Choose from: {', '.join(names)}."
