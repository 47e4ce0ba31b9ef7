"""The one family of errors that users are meant to see, and help with wording them."""

import difflib
from collections.abc import Iterable


class GateError(Exception):
    """Bad usage or configuration. The message names the place, the cause and the remedy."""

    exit_code = 2


class Undecidable(GateError):
    """This machine or account cannot do what a verdict needs."""

    exit_code = 3


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a misspelt word, or all of them if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5):
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "There are none."
