"""What a logged test command exports, leaves out, and runs alone."""

from __future__ import annotations

from dataclasses import dataclass, field

from eb_testdeps.explain.facts import LoggedCommand
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import UNKNOWN


@dataclass(frozen=True)
class CommandSummary:
    """The parts of a long test command that a reader looks for."""

    exports: dict[str, str] = field(default_factory=dict)
    #: The tests that it deselects, and its other filters.
    deselected: list[str] = field(default_factory=list)
    #: Tests that one call deselects and another runs alone.
    isolated: list[str] = field(default_factory=list)
    #: None if the log does not tell.
    isolated_started: bool | None = None


def summary_of(command: LoggedCommand) -> CommandSummary:
    """It is empty if no pytest call can be seen in the command."""
    calls = as_written(command.text).calls
    if not calls:
        return CommandSummary()
    main = calls[0].arguments
    run_later = {target for call in calls[1:] for target in call.arguments.targets}
    dropped = list(dict.fromkeys(main.values('--deselect')))
    filters = [f'{option} {value}' for option in ('-k', '-m', '--ignore') for value in main.values(option)]
    return CommandSummary(
        exports={name: value.replace(UNKNOWN, '$...') for name, value in calls[0].env.items() if value is not None},
        deselected=[test for test in dropped if test not in run_later] + filters,
        isolated=[test for test in dropped if test in run_later],
        isolated_started=_have_later_calls_started(command),
    )


def _have_later_calls_started(command: LoggedCommand) -> bool | None:
    if len(command.outputs) != 1:
        return True if command.outputs else None
    # A log that is cut short may show only an isolated test's call. One with several tests is the main call.
    (output,) = command.outputs
    is_main = output.interrupted or output.failures > 1 or (output.selected or 0) > 1
    return False if is_main and command.is_red else None
