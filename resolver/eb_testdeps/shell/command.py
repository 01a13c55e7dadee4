"""A test command as we have read it: its steps, and its pytest calls."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from eb_testdeps.shell import syntax
from eb_testdeps.shell.paths import Edits
from eb_testdeps.shell.programs import is_parallel_launcher
from eb_testdeps.shell.pytest_args import Arguments, parse_arguments
from eb_testdeps.shell.syntax import UNKNOWN

_SEEMS_TO_TEST = re.compile(
    r'(^|[ /])python[\d.]* (-\w+ )*(-\w*m ?\S*(test|trial|nose)|(\S*/)?[^/ ]*test[^/ ]*\.py)|\bnosetests\b'
)
_UNITTEST = re.compile(r' -\w*m ?unittest\b')


@dataclass(frozen=True)
class Call:
    """One pytest call. Its arguments, folder and variables may hold `UNKNOWN`."""

    args: tuple[str, ...]
    cwd: str
    #: The variables that the command has changed; None for one that it has unset.
    env: Mapping[str, str | None] = field(default_factory=dict)
    #: The files that have been changed by the time it starts.
    edits: Edits = Edits()
    launcher: tuple[str, ...] = ()
    #: Called as `python -m pytest`, which puts the working directory on the import path.
    as_module: bool = False
    #: Calls that are joined by && or || share a number.
    chain: int = 0
    #: It stands right after ||, so it runs only if something failed.
    fallback: bool = False
    #: It stands in an `if` or a loop, or behind a test such as `[ -d x ] &&`.
    conditional: bool = False
    #: Why the modules alone do not tell what this call can import.
    doubts: tuple[str, ...] = ()
    #: Its place in `Command.steps`.
    step: int = 0
    #: The `ulimit` commands in front of it.
    limits: tuple[str, ...] = ()

    @property
    def parallel(self) -> bool:
        """Whether a launcher starts it on several ranks, or elsewhere."""
        return any(map(is_parallel_launcher, self.launcher))

    @property
    def arguments(self) -> Arguments:
        """Its arguments as they are written, without those of the project's settings."""
        return parse_arguments(self.args)


@dataclass(frozen=True)
class Command:
    """A whole shell string."""

    text: str
    calls: tuple[Call, ...]
    steps: tuple[syntax.Step, ...] = ()
    #: Programs whose work we cannot see. Any of them may call pytest.
    opaque: tuple[str, ...] = ()

    @property
    def first_env(self) -> dict[str, str | None]:
        """The variables that it changes for its first pytest call, as far as their values are known."""
        changed = self.calls[0].env if self.calls else {}
        return {name: value for name, value in changed.items() if UNKNOWN not in (value or '')}

    @property
    def paths(self) -> tuple[str, ...]:
        """The folders, files, classes and tests that its calls name, as far as they are known. None lies in another."""
        named = (target for call in self.calls for target in call.arguments.targets)
        known = dict.fromkeys(target for target in named if UNKNOWN not in target)
        wholes = tuple(target.rstrip('/') + separator for target in known for separator in ('/', '::'))
        return tuple(target for target in known if not target.rstrip('/').startswith(wholes))

    @property
    def is_script(self) -> bool:
        """Whether any pytest call lies hidden in a program that we cannot see into."""
        return bool(self.opaque) and not self.calls

    @property
    def ends_in_background(self) -> bool:
        """Whether the shell does not wait for its last step."""
        return self.text.rstrip().endswith('&')

    @property
    def unittest_steps(self) -> list[int]:
        """The places in `steps` of its calls of `python -m unittest`."""
        return [number for number, step in enumerate(self.steps) if _UNITTEST.search(step.text)]

    @property
    def other_test_steps(self) -> list[syntax.Step]:
        """The steps besides its pytest calls that seem to run tests, by what Python is to run. None stands after ||."""
        calls = {call.step for call in self.calls}
        steps = (step for number, step in enumerate(self.steps) if number not in calls and step.before != '||')
        return [step for step in steps if _SEEMS_TO_TEST.search(step.text)]

    @property
    def tests_in_background(self) -> bool:
        """Whether a pytest call may still be running when the shell has ended."""
        if not self.calls:
            return False
        return self.ends_in_background or any(step.before == '&' for step in self.steps_after(self.calls[0]))

    def with_doubts(self, doubts: Sequence[str]) -> Command:
        """The same command, with further doubts about each call."""
        return replace(self, calls=tuple(replace(call, doubts=(*call.doubts, *doubts)) for call in self.calls))

    def steps_after(self, call: Call) -> tuple[syntax.Step, ...]:
        """The steps that follow one of its calls."""
        return self.steps[call.step + 1 :]
