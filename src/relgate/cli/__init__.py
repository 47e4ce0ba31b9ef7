"""The relgate command. Each subcommand imports what it needs late, so that --help is instant."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from relgate.cli import account, judging, running, serving, upkeep
from relgate.errors import GateError, Undecidable, suggest
from relgate.text import terminal_safe


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and not args[0].startswith("-"):
            raise GateError(f'relgate has no command "{args[0]}". {suggest(args[0], self.commands)}')
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="relgate")
def relgate() -> None:
    """May this exact candidate be released?

    Exit codes: 0 GO or PASS, 1 NO-GO, 2 bad usage or configuration, 3 INCOMPLETE.
    """


for _command in (
    running.run,
    running.debug,
    running.plan,
    judging.verdict,
    judging.verify,
    account.sweep,
    account.doctor,
    upkeep.init,
    serving.serve,
    upkeep.lock,
    upkeep.inventory,
):
    relgate.add_command(_command)


def call(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code. Users' errors are caught here and nowhere else."""
    try:
        return int(relgate.main(list(arguments), "relgate", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return GateError.exit_code
    except GateError as error:
        return _report(error)
    except click.Abort:
        return _report(Undecidable("Interrupted."))
    except OSError as error:
        return _report(
            Undecidable(f"{error}. Free some space or mend the permissions, then run the command again.")
        )
    except Exception:
        sys.excepthook(*sys.exc_info())
        return _report(Undecidable("This is a bug in relgate. Please report it with the traceback above."))


def main() -> NoReturn:
    sys.exit(call(sys.argv[1:]))


def _report(error: GateError) -> int:

    print(
        terminal_safe(f"{'INCOMPLETE' if isinstance(error, Undecidable) else 'relgate'}: {error}"),
        file=sys.stderr,
    )
    return error.exit_code
