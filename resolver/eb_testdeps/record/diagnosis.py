"""What `eb-testdeps triage` has found out about a failure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eb_testdeps.support.text import some

FLAKY, ORDER, PARALLEL, ENVIRONMENT, DEPENDENCY, REAL, UNKNOWN = KINDS = (
    'flaky',
    'order',
    'parallel',
    'environment',
    'dependency',
    'real',
    'unknown',
)


@dataclass(frozen=True)
class Diagnosis:
    """Why one test fails."""

    id: str
    #: `flaky`, `order`, `parallel`, `environment`, `dependency`, `real` or `unknown`.
    kind: str
    #: What was tried and seen, as a sentence.
    evidence: str = ''
    group: str = ''
    #: How often it was run again, in whatever way, and how often it failed then.
    tries: int = 0
    failures: int = 0
    #: `order`: the tests that make it fail by running before it, or the files that do by being imported.
    #: `real`: the test whose fixture fails in its teardown, if that is the error.
    after: tuple[str, ...] = ()
    #: `order`: they do it by what they leave in the source folder, so a new process does not help.
    through_files: bool = False
    #: `parallel`: the tests that must run before it in the same process.
    needs: tuple[str, ...] = ()
    #: `environment`: it passes without these. `order`: the tests of `after` leave these changed.
    variables: tuple[str, ...] = ()
    #: `dependency`: the module that mends it; that as a dependency, in Python source; and the list where it would win.
    module: str = ''
    entry: str = ''
    parameter: str = ''
    #: `real`: a shell command that shows the failure.
    command: str = ''

    def to_json(self) -> dict[str, object]:
        """As a record has it. `after` is always there, and other keys only if they say something."""
        return {key: value for key, value in vars(self).items() if value or key == 'after'}


def what_they_leave(culprits: Sequence[str], variables: Sequence[str]) -> str:
    """The clause that follows the names of those tests; nothing if they leave no variable changed."""
    verb = 'leaves' if len(culprits) == 1 else 'leave'
    return f', which {verb} {some(variables)} changed' if variables else ''
