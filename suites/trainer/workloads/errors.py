"""Define the errors that end a run with a one-line message and no traceback."""


class TrainerError(Exception):
    status = 1


class Refusal(TrainerError):
    """The arguments, or the files that they name, cannot be used."""

    status = 2
