"""What `eb-testdeps triage` has found out about a failure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eb_testdeps.support.text import some

# The kinds of diagnosis.
FLAKY = 'flaky'
ORDER = 'order'
PARALLEL = 'parallel'
ENVIRONMENT = 'environment'
DEPENDENCY = 'dependency'
REAL = 'real'
UNKNOWN = 'unknown'


@dataclass(frozen=True)
class Diagnosis:
    """Why one test fails."""

    #: The id of the test.
    id: str
    #: The kind of failure: `flaky`, `order`, `parallel`, `environment`, `dependency`, `real` or `unknown`.
    kind: str
    #: A sentence that says what was tried, and what happened.
    evidence: str = ''
    #: The test's entry in `test_groups`.
    group: str = ''
    #: How often triage ran the test, in whatever way.
    tries: int = 0
    #: How many of those tries failed.
    failures: int = 0
    #: For `order`, the tests that make this test fail by running before it, or the files that do so by being imported.
    #: For `real`, the test whose fixture fails in its teardown, if that is the error.
    after: tuple[str, ...] = ()
    #: For `order`, true if the tests in `after` break this test by files that they leave in the source folder. A new
    #: process then does not help.
    through_files: bool = False
    #: For `parallel`, the tests that must run before this test in the same process.
    needs: tuple[str, ...] = ()
    #: For `environment`, the variables without which the test passes. For `order`, the variables that the tests in
    #: `after` leave changed.
    variables: tuple[str, ...] = ()
    #: For `environment`, true if the easyconfig's test command sets those variables.
    in_command: bool = False
    #: For `dependency`, the module with which the test passes.
    module: str = ''
    #: For `dependency`, that module as an entry of a list of dependencies, in Python source.
    entry: str = ''
    #: For `dependency`, the easyconfig parameter in which `entry` would take precedence.
    parameter: str = ''
    #: For `dependency`, true if the toolchain generation has another version, so that upstream would not take this one.
    is_second_version: bool = False
    #: For `real`, a shell command that reproduces the failure.
    command: str = ''

    def to_json(self) -> dict[str, object]:
        """The diagnosis as a record stores it. Empty values are left out, except for `after`."""
        return {key: value for key, value in vars(self).items() if value or key == 'after'}


def leaked_variables_clause(culprits: Sequence[str], variables: Sequence[str]) -> str:
    """A clause to follow the names of some tests, as in ', which leaves HOME changed'; empty without variables."""
    if not variables:
        return ''
    verb = 'leaves' if len(culprits) == 1 else 'leave'
    return f', which {verb} {some(variables)} changed'
