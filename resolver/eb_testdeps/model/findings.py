"""A finding is one thing that a check or a run has to say. Each has a code, and the codes are all defined here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, auto
from typing import Annotated, Any, Optional

from eb_testdeps.support.typed_json import NOT_STORED, OneOf, keys_of

#: From the gravest. Only an error blocks.
ERROR, WARNING, NOTE = SEVERITIES = ('error', 'warning', 'note')


class Trait(Flag):
    """What the rest of the program may ask about a code."""

    NONE = 0
    #: The step stops before the test command starts.
    BLOCKS_START = auto()
    #: It follows from the tests' outcomes alone, and so is derived anew whenever a record is judged.
    FROM_OUTCOMES = auto()
    #: It only sums up tests that are listed one by one as well.
    SUMS_UP_TESTS = auto()
    #: It says what did not happen, and not what went wrong. The verdict is then `incomplete`.
    INCOMPLETE = auto()
    #: There may be tests that the record does not know.
    HIDES_TESTS = auto()
    #: It mostly follows from another error, and so is told after the others.
    CONSEQUENCE = auto()
    #: Running the failed and unrun tests again puts it to the proof. Any other error could lie in a test that passed.
    RESUMABLE = auto()
    #: It is about tests that have passed, and so stays when a resumed run takes over their passes.
    ABOUT_PASSES = auto()
    #: It says how one shard has ended. Other findings are about the suite, and the same in all shards.
    PER_SHARD = auto()
    #: Something has ended the run from outside, and the scheduler may know what.
    CUT_SHORT = auto()
    #: The verdict's own line tells it.
    IN_VERDICT = auto()
    #: Its fix is short and sure, so even a summary shows it.
    SHOWS_FIX = auto()
    #: It warns of what might go wrong in a run. Once the tests have passed, a summary only counts it.
    FOREBODES = auto()
    #: An audit lists these first, in the order in which they stand below.
    URGENT = auto()


class Code(str, Enum):
    """The kind of a finding: its name, the severities that it can have, and its traits. docs/findings.md has each."""

    severities: tuple[str, ...]
    traits: Trait

    # Easyconfigs and modules
    RUNTEST_IGNORED = 'runtest-ignored', (ERROR, WARNING), Trait.URGENT | Trait.SHOWS_FIX
    UNSAFE_RETRY = 'unsafe-retry', (WARNING,), Trait.URGENT
    STATUS_IGNORED = 'status-ignored', (WARNING,), Trait.URGENT
    FAILURES_IGNORED = 'failures-ignored', (WARNING,), Trait.URGENT
    RUNS_TWICE = 'runs-twice', (WARNING,), Trait.URGENT
    NO_TEST_COMMAND = 'no-test-command', (WARNING,)
    UNUSED_PARAMETER = 'unused-parameter', (WARNING,)
    BAD_EASYCONFIG = 'bad-easyconfig', (ERROR,)
    LOAD_FAILED = 'load-failed', (ERROR,), Trait.BLOCKS_START
    PROMISE_BROKEN = 'promise-broken', (ERROR,)
    TESTS_SKIPPED = 'tests-skipped', (WARNING,)
    LATER_RUN = 'later-run', (WARNING,)
    WRONG_VERSION = 'wrong-version', (WARNING,), Trait.SHOWS_FIX
    CPU_ONLY = 'cpu-only', (WARNING,)
    NOT_CONVERTED = 'not-converted', (ERROR, NOTE)
    CONVERTED = 'converted', (NOTE,)
    NOT_UPDATED = 'not-updated', (ERROR, NOTE)
    UPDATED = 'updated', (NOTE,)

    # The parts that `doctor` examines
    EASYBUILD = 'easybuild', (ERROR,)
    EASYBLOCKS = 'easyblocks', (ERROR, NOTE)
    HOOKS = 'hooks', (ERROR, WARNING, NOTE)
    COVERAGE = 'coverage', (NOTE,)
    MODE = 'mode', (ERROR, WARNING, NOTE)
    MODULES_TOOL = 'modules-tool', (WARNING, NOTE)
    GPU = 'gpu', (ERROR, WARNING, NOTE)

    # Requirements
    MISSING_REQUIRED = 'missing-required', (ERROR,), Trait.BLOCKS_START | Trait.URGENT
    BROKEN_IMPORT = 'broken-import', (ERROR,), Trait.BLOCKS_START | Trait.URGENT
    MISSING_OPTIONAL = 'missing-optional', (WARNING,), Trait.FOREBODES
    VERSION_MISMATCH = 'version-mismatch', (WARNING,), Trait.FOREBODES
    SHADOWED = 'shadowed', (WARNING,), Trait.FOREBODES
    UNDECIDED = 'undecided', (WARNING,), Trait.FOREBODES
    BAD_INPUT = 'bad-input', (WARNING,)
    PATCH_FAILED = 'patch-failed', (WARNING,)
    STALE_WAIVER = 'stale-waiver', (WARNING,)
    MISSING_UNUSED = 'missing-unused', (NOTE,), Trait.FOREBODES
    UNDECLARED_OPTIONAL = 'undeclared-optional', (NOTE,), Trait.FOREBODES
    REQUIREMENT_CHANGED = 'requirement-changed', (NOTE,)
    WOULD_NEED = 'would-need', (NOTE,)
    WAIVED = 'waived', (NOTE,)
    UNTESTED = 'untested', (NOTE,), Trait.IN_VERDICT

    # The outcomes of a run's tests
    TESTS_FAILED = 'tests-failed', (ERROR,), Trait.FROM_OUTCOMES | Trait.SUMS_UP_TESTS | Trait.RESUMABLE
    COLLECTION_FAILED = 'collection-failed', (ERROR,), Trait.FROM_OUTCOMES | Trait.SUMS_UP_TESTS | Trait.RESUMABLE
    NOT_RUN = 'not-run', (ERROR,), Trait.FROM_OUTCOMES | Trait.SUMS_UP_TESTS | Trait.RESUMABLE | Trait.INCOMPLETE
    TOO_FEW_PASSED = 'too-few-passed', (ERROR,), Trait.FROM_OUTCOMES | Trait.RESUMABLE
    NO_SUCH_TEST = 'no-such-test', (ERROR,), Trait.FROM_OUTCOMES
    TOLERATED = 'tolerated', (NOTE,), Trait.FROM_OUTCOMES | Trait.IN_VERDICT
    RULE_CAN_GO = 'rule-can-go', (NOTE,), Trait.FROM_OUTCOMES
    RULE_NEEDED = 'rule-needed', (NOTE,), Trait.FROM_OUTCOMES
    STALE_DESELECT = 'stale-deselect', (WARNING,), Trait.SHOWS_FIX
    BROAD_DESELECT = 'broad-deselect', (WARNING,), Trait.SHOWS_FIX
    FLAKY_COLLECTION = 'flaky-collection', (WARNING,)
    NOT_A_RETRY = 'not-a-retry', (NOTE,)
    PASSED_ALONE = 'passed-alone', (NOTE,), Trait.FROM_OUTCOMES
    NOT_LOADED = 'not-loaded', (WARNING,), Trait.SHOWS_FIX
    EDIT_NOT_BUILT = 'edit-not-built', (WARNING,), Trait.SHOWS_FIX
    BUILD_NOT_REPEATED = 'build-not-repeated', (NOTE,)
    NOT_RESUMED = 'not-resumed', (NOTE,)
    NOT_BUILT = 'not-built', (ERROR, WARNING), Trait.ABOUT_PASSES
    FROM_SOURCE = 'from-source', (NOTE,), Trait.ABOUT_PASSES

    # A suite that no easyconfig names
    SUITE_FOUND = 'suite-found', (NOTE,)
    HELPER = 'helper', (NOTE,)
    LACKING = 'lacking', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE

    # A run's pytest calls and commands
    NOT_COLLECTED = 'not-collected', (ERROR,), Trait.HIDES_TESTS | Trait.CONSEQUENCE | Trait.RESUMABLE
    CALL_NOT_RUN = 'call-not-run', (ERROR,), Trait.HIDES_TESTS | Trait.CONSEQUENCE | Trait.RESUMABLE
    PYTEST_FAILED = 'pytest-failed', (ERROR, WARNING), Trait.HIDES_TESTS
    NO_TESTS = 'no-tests', (ERROR, WARNING), Trait.CONSEQUENCE
    EXIT_STATUS = 'exit-status', (ERROR, WARNING), Trait.CONSEQUENCE | Trait.PER_SHARD
    UNCLEAR_END = 'unclear-end', (ERROR,)
    CRASH_OUTSIDE_TESTS = 'crash-outside-tests', (ERROR, WARNING)
    STALLED = 'stalled', (ERROR,), Trait.PER_SHARD
    RANK_MISSING = 'rank-missing', (ERROR,)
    LEDGER_LOST = 'ledger-lost', (ERROR,), Trait.HIDES_TESTS | Trait.PER_SHARD
    UNCOUNTED = 'uncounted', (WARNING, NOTE)

    # A run as a whole
    EASYBLOCK_FAILED = 'easyblock-failed', (ERROR,), Trait.CONSEQUENCE
    SKIPPED = 'skipped', (NOTE,), Trait.IN_VERDICT
    GAVE_UP = 'gave-up', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE
    CANCELLED = 'cancelled', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE | Trait.CUT_SHORT
    UNFINISHED = 'unfinished', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE | Trait.CUT_SHORT | Trait.INCOMPLETE
    SCHEDULER = 'scheduler', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE | Trait.INCOMPLETE
    SHARD_MISSING = 'shard-missing', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE
    SHARD_DOUBLED = 'shard-doubled', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE
    SHARD_FOREIGN = 'shard-foreign', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE
    SHARDS_DIFFER = 'shards-differ', (ERROR,), Trait.INCOMPLETE
    NOT_TESTED = 'not-tested', (ERROR,), Trait.INCOMPLETE
    OTHER_RECORD = 'other-record', (ERROR, NOTE), Trait.RESUMABLE

    # GPUs
    GPU_MISSING = 'gpu-missing', (ERROR,), Trait.BLOCKS_START
    GPU_UNUSED = 'gpu-unused', (ERROR,)
    FOREIGN_GPU = 'foreign-gpu', (WARNING,)
    LIBDEVICE = 'libdevice', (WARNING,), Trait.SHOWS_FIX

    # Logs
    SIGNAL = 'signal', (ERROR,)
    TIME_LIMIT = 'time-limit', (ERROR,)
    OUT_OF_MEMORY = 'out-of-memory', (ERROR,)
    VERDICT = 'verdict', (ERROR, NOTE)
    PIP_CHECK = 'pip-check', (ERROR,)
    UNREAD_ERROR = 'unread-error', (ERROR,)
    IGNORED = 'ignored', (NOTE,)
    NO_TEST_FAILURE = 'no-test-failure', (NOTE,)

    def __new__(cls, text: str, severities: tuple[str, ...] = SEVERITIES, traits: Trait = Trait.NONE) -> Code:
        code = str.__new__(cls, text)
        code._value_, code.severities, code.traits = text, severities, traits
        return code

    @classmethod
    def _missing_(cls, value: object) -> Code:
        """A record of a later release may have codes that we do not know. They are kept, and have no traits."""
        code = str.__new__(cls, value)
        code._name_ = code._value_ = str(value)
        code.severities, code.traits = SEVERITIES, Trait.NONE
        return code

    def __str__(self) -> str:
        return str(self.value)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Pickle and copy by value, since an unknown code has no name in this class."""
        return Code, (self.value,)

    def has(self, trait: Trait) -> bool:
        """Whether findings of this kind have that trait."""
        return trait in self.traits


@dataclass(frozen=True)
class Finding:
    """One statement about an easyconfig, a module or a run."""

    code: Code
    severity: Annotated[str, OneOf(SEVERITIES)]
    message: str
    #: The distribution's name, else the import name.
    package: Optional[str] = None
    #: In an audit of installed modules, the module.
    easyconfig: Optional[str] = None
    evidence: tuple[str, ...] = ()
    fix: Optional[str] = None
    #: The dependency that the fix names, as Python source.
    entry: Optional[str] = None
    #: The test files that use the package.
    files: frozenset[str] = field(default=frozenset(), metadata=NOT_STORED)
    #: The easyconfig parameter to which `entry` belongs.
    parameter: Optional[str] = None
    #: For failed tests, the error that most of them share, and that the fix is for.
    cause: Optional[str] = None
    #: The text of a new easyconfig for the package, if none will do.
    draft: Optional[str] = None
    #: For a version that is out of range: its import names, and the comment on its pin.
    modules: tuple[str, ...] = field(default=(), metadata=NOT_STORED)
    comment: str = field(default='', metadata=NOT_STORED)
    #: If the fix is another order of two modules: the one to load first, and the one to load after it.
    order: tuple[str, ...] = ()
    #: If `fix` names one of our parameters: the fix for an easyblock that lacks them.
    stock_fix: Optional[str] = field(default=None, metadata=NOT_STORED)

    def __post_init__(self) -> None:
        object.__setattr__(self, 'code', Code(self.code))  # it may be given as a string

    def for_stock_easyblock(self) -> Finding:
        """The same, with a fix that names none of our parameters."""
        return replace(self, fix=self.stock_fix or self.fix)

    def to_json(self) -> dict[str, Any]:
        """The finding as records and commands print it."""
        data = {key: value for key, value in vars(self).items() if value and key in keys_of(Finding)}
        data['code'] = self.code.value
        return {key: list(value) if isinstance(value, tuple) else value for key, value in data.items()}


def undecided(message: str, package: str | None = None, evidence: Iterable[str] = ()) -> Finding:
    """A warning that something could not be judged."""
    return Finding(Code.UNDECIDED, WARNING, message, package, evidence=tuple(evidence))


def bad_input(message: str) -> Finding:
    """A warning that a file could not be read. It hides no other finding, and stops no test."""
    return Finding(Code.BAD_INPUT, WARNING, message)


def errors(findings: Iterable[Finding]) -> list[Finding]:
    """Those that block."""
    return [finding for finding in findings if finding.severity == ERROR]


def with_trait(findings: Iterable[Finding], trait: Trait) -> list[Finding]:
    """Those whose code has a trait."""
    return [finding for finding in findings if finding.code.has(trait)]


def is_at_least(finding: Finding, severity: str) -> bool:
    """Whether a finding is as grave as that severity, or graver."""
    return SEVERITIES.index(finding.severity) <= SEVERITIES.index(severity)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, the gravest first, and otherwise in the order given."""
    return sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity))
