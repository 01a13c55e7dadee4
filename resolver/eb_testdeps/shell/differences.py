"""Compare a test command with an edited copy, to see that the edit has done what it should and nothing else."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from eb_testdeps.shell.command import Command
from eb_testdeps.shell.pytest_args import Option, parse_arguments

Args = tuple[str, ...]
_PROBE = 'a word that is no option'


def arguments_after_edit(old: Command, new: Command, new_steps: Collection[int] = ()) -> list[Args] | None:
    """The arguments that each of the old pytest calls has now; None if anything else differs.

    `new_steps` are the indices of steps that the edit was meant to add.
    """
    if _outline(old, ()) != _outline(new, new_steps):
        return None
    return [call.args for call in new.calls if call.step not in new_steps]


def has_gained_option(old: Args, new: Args, option: Option) -> bool:
    """Whether `new` is `old` with one more option, which does not stand between another option and its value."""
    length = len(new) - len(old)
    for start in range(len(old) + 1):
        added = parse_arguments(new[start : start + length])
        if new[:start] + new[start + length :] != old or added.options != (option,) or added.targets:
            continue
        if '--' not in old[:start] and _is_between_options(old, start):
            return True
    return False


def has_changed_value(old: Args, new: Args, option: Option, value: str) -> bool:
    """Whether `new` is `old` with another value for one of its options."""
    before = parse_arguments(old)
    after = parse_arguments(new)
    expected = [Option(option.name, value) if given == option else given for given in before.options]
    return option in before.options and after.targets == before.targets and list(after.options) == expected


def _is_between_options(args: Sequence[str], position: int) -> bool:
    is_before_option = position == len(args) or args[position].startswith('-')
    # An unknown option may take a value.
    return is_before_option or _PROBE in parse_arguments([*args[:position], _PROBE], is_target=lambda _: False).targets


def _outline(command: Command, left_out: Collection[int]) -> list[tuple[object, ...]]:
    """All that a command says, but for the arguments of its pytest calls."""
    calls = {call.step: call for call in command.calls}
    outline: list[tuple[object, ...]] = []
    for index, step in enumerate(command.steps):
        if index in left_out:
            continue
        content: object = step.words
        if call := calls.get(index):
            content = (call.cwd, call.env, call.launcher, call.as_module)
        outline.append((step.before, step.depth, step.redirects, content))
    return outline
