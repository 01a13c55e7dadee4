"""Sum up what a logged test command exports, leaves out, and runs alone."""

from __future__ import annotations

from dataclasses import dataclass, field

from eb_testdeps.explain.facts import LoggedCommand
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import UNKNOWN


@dataclass(frozen=True)
class CommandSummary:
    """The parts of a long test command that a reader looks for. The fields are keys of `explain --format json`."""

    exports: dict[str, str] = field(default_factory=dict)
    #: The tests that the command deselects, and its other filters.
    deselected: list[str] = field(default_factory=list)
    #: Tests that one call deselects and another runs alone.
    isolated: list[str] = field(default_factory=list)
    #: Whether the calls of the isolated tests have started; None if the log does not tell.
    isolated_started: bool | None = None


def summarise_command(command: LoggedCommand) -> CommandSummary:
    """The summary of a command; an empty one if no pytest call can be seen in it."""
    calls = as_written(command.text).calls
    if not calls:
        return CommandSummary()
    main_call, *later_calls = calls
    arguments = main_call.arguments

    exports = {}
    for name, value in main_call.env.items():
        if value is not None:
            exports[name] = value.replace(UNKNOWN, '$...')

    run_later: set[str] = set()
    for call in later_calls:
        run_later.update(call.arguments.targets)
    deselected = []
    isolated = []
    for test in dict.fromkeys(arguments.values('--deselect')):
        if test in run_later:
            isolated.append(test)
        else:
            deselected.append(test)
    for option in ('-k', '-m', '--ignore'):
        for value in arguments.values(option):
            deselected.append(f'{option} {value}')

    return CommandSummary(exports, deselected, isolated, isolated_started=_have_later_calls_started(command))


def _have_later_calls_started(command: LoggedCommand) -> bool | None:
    if not command.outputs:
        return None
    if len(command.outputs) > 1:
        return True
    # A log that is cut short may show only an isolated test's call. A call with several tests is the main one.
    output = command.outputs[0]
    is_main_call = output.interrupted or output.failures > 1 or (output.selected or 0) > 1
    if is_main_call and command.has_failed:
        return False
    return None
