"""A test command after it has been read: its steps, and its pytest calls."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from eb_testdeps.shell.paths import Edits
from eb_testdeps.shell.programs import is_parallel_launcher
from eb_testdeps.shell.pytest_args import Arguments, parse_arguments
from eb_testdeps.shell.syntax import UNKNOWN, Step

#: A step in which Python runs a module or a script that is named after tests, or which runs nosetests.
_SEEMS_TO_RUN_TESTS = re.compile(
    r'(^|[ /])python[\d.]* (-\w+ )*(-\w*m ?\S*(test|trial|nose)|(\S*/)?[^/ ]*test[^/ ]*\.py)|\bnosetests\b'
)
#: A line of Python that calls a runner, or a package's own `test()`, as numpy and many others have.
_CALLS_TEST_FUNCTION = re.compile(r'python[\d.]* .*-c .*(\.test|\bpytest\.main|\bunittest\.main)\(')
_RUNS_UNITTEST = re.compile(r' -\w*m ?unittest\b(?!.* (-h|--help)\b)')


@dataclass(frozen=True)
class Call:
    """One pytest call. Its arguments, folder and variables may hold `UNKNOWN`."""

    args: tuple[str, ...]
    cwd: str
    #: The variables that the command has changed; None for one that it has unset.
    env: Mapping[str, str | None] = field(default_factory=dict)
    #: The files that have been changed by the time the call starts.
    edits: Edits = Edits()
    #: The words in front of pytest, such as `mpirun -n 2`.
    launcher: tuple[str, ...] = ()
    #: pytest is started as `python -m pytest`, which puts the working directory on the import path.
    as_module: bool = False
    #: Calls that are joined by && or || share this number.
    chain: int = 0
    #: The call stands right after ||, so it runs only if something has failed.
    fallback: bool = False
    #: The call stands in an `if` or a loop, or behind a test such as `[ -d x ] &&`.
    conditional: bool = False
    #: The reasons why the loaded modules alone do not tell what the call can import.
    doubts: tuple[str, ...] = ()
    #: The call's index in `Command.steps`.
    step: int = 0
    #: The `ulimit` commands that run before the call.
    limits: tuple[str, ...] = ()

    @property
    def parallel(self) -> bool:
        """Whether a launcher starts pytest on several ranks, or on another node."""
        return any(map(is_parallel_launcher, self.launcher))

    @property
    def arguments(self) -> Arguments:
        """The arguments on the command line, without the project's `addopts`."""
        return parse_arguments(self.args)


@dataclass(frozen=True)
class Command:
    """A whole shell string."""

    text: str
    calls: tuple[Call, ...]
    steps: tuple[Step, ...] = ()
    #: A sentence for each program whose work we cannot see. Any of these programs may call pytest.
    opaque: tuple[str, ...] = ()

    @property
    def first_env(self) -> dict[str, str | None]:
        """The variables that are changed for the first pytest call, as far as their values are known."""
        if not self.calls:
            return {}
        return {name: value for name, value in self.calls[0].env.items() if value is None or UNKNOWN not in value}

    @property
    def paths(self) -> tuple[str, ...]:
        """The folders, files, classes and tests that the calls name, as far as they are known.

        A target that lies inside another one is left out.
        """
        targets = []
        for call in self.calls:
            targets += [target for target in call.arguments.targets if UNKNOWN not in target]
        prefixes = []
        for target in targets:
            prefixes.append(target.rstrip('/') + '/')
            prefixes.append(target.rstrip('/') + '::')
        inside_a_target = tuple(prefixes)
        return tuple(target for target in dict.fromkeys(targets) if not target.rstrip('/').startswith(inside_a_target))

    @property
    def is_script(self) -> bool:
        """Whether pytest, if it runs at all, is started by a program that we cannot see into."""
        return bool(self.opaque) and not self.calls

    @property
    def ends_in_background(self) -> bool:
        """Whether the shell does not wait for the last step."""
        return self.text.rstrip().endswith('&')

    @property
    def tests_in_background(self) -> bool:
        """Whether a pytest call may still be running when the shell has ended."""
        if not self.calls:
            return False
        return self.ends_in_background or any(step.before == '&' for step in self.steps_after(self.calls[0]))

    @property
    def pytest_steps(self) -> set[int]:
        """The indices of the steps that are pytest calls."""
        return {call.step for call in self.calls}

    @property
    def unittest_steps(self) -> list[int]:
        """The indices of the steps that run `python -m unittest`."""
        return [index for index, step in enumerate(self.steps) if _RUNS_UNITTEST.search(step.text)]

    @property
    def other_test_steps(self) -> list[Step]:
        """The steps besides the pytest calls that seem to run tests. A step right after || does not count."""
        pytest_steps = self.pytest_steps
        steps = []
        for index, step in enumerate(self.steps):
            if index not in pytest_steps and step.before != '||' and _SEEMS_TO_RUN_TESTS.search(step.text):
                steps.append(step)
        return steps

    @property
    def runs_tests(self) -> bool:
        """Whether the command has pytest or unittest run tests."""
        return any(not call.arguments.only_lists for call in self.calls) or bool(self.unittest_steps)

    @property
    def may_run_tests(self) -> bool:
        return self.runs_tests or bool(self.other_test_steps or _CALLS_TEST_FUNCTION.search(self.text))

    def steps_after(self, call: Call) -> tuple[Step, ...]:
        return self.steps[call.step + 1 :]

    def with_doubts(self, doubts: Sequence[str]) -> Command:
        """A copy of the command, with `doubts` added to those of each call."""
        calls = [replace(call, doubts=(*call.doubts, *doubts)) for call in self.calls]
        return replace(self, calls=tuple(calls))
