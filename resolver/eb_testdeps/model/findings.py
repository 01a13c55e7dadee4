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
    """How findings with a code are treated. Other modules ask for these, and never read a finding's message."""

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
    """The kind of a finding: its name, the severities that it can have, and its traits.

    `make docs` puts each code into docs/reference.md, with the `#:` comment above it as its meaning, and under the
    heading of its `#` comment. Most codes need no trait.
    """

    severities: tuple[str, ...]
    traits: Trait

    # Easyconfigs and modules
    #: stock EasyBuild skips this `runtest` without a word
    RUNTEST_IGNORED = 'runtest-ignored', (ERROR, WARNING), Trait.URGENT | Trait.SHOWS_FIX
    #: `runtest` can pass without running its tests
    UNSAFE_RETRY = 'unsafe-retry', (WARNING,), Trait.URGENT
    #: pytest's exit status is thrown away
    STATUS_IGNORED = 'status-ignored', (WARNING,), Trait.URGENT
    #: the module was installed despite failed tests
    FAILURES_IGNORED = 'failures-ignored', (WARNING,), Trait.URGENT
    #: `runtest` repeats its tests
    RUNS_TWICE = 'runs-twice', (WARNING,), Trait.URGENT
    #: `runtest` runs no test
    NO_TEST_COMMAND = 'no-test-command', (WARNING,)
    #: a parameter can have no effect here
    UNUSED_PARAMETER = 'unused-parameter', (WARNING,)
    #: the easyconfig cannot be read
    BAD_EASYCONFIG = 'bad-easyconfig', (ERROR,)
    #: the module fails or hangs on loading
    LOAD_FAILED = 'load-failed', (ERROR,), Trait.BLOCKS_START
    #: Python cannot find a package that the easyconfig lists
    PROMISE_BROKEN = 'promise-broken', (ERROR,)
    #: the module was built without its test step
    TESTS_SKIPPED = 'tests-skipped', (WARNING,)
    #: the module's latest `test` was not green
    LATER_RUN = 'later-run', (WARNING,)
    #: the installed version is not the easyconfig's
    WRONG_VERSION = 'wrong-version', (WARNING,), Trait.SHOWS_FIX
    #: a GPU build was tested without a GPU
    CPU_ONLY = 'cpu-only', (WARNING,)
    #: why `convert` left a `runtest` as it is
    NOT_CONVERTED = 'not-converted', (ERROR, NOTE)
    #: what to know about the result of `convert`
    CONVERTED = 'converted', (NOTE,)
    #: `update` or `check --fix` cannot fix a failure, or write a change
    NOT_UPDATED = 'not-updated', (ERROR, WARNING, NOTE)
    #: a change that `update` makes; as a warning, one that upstream would not merge
    UPDATED = 'updated', (WARNING, NOTE)

    # From `doctor`
    #: EasyBuild 5 cannot be imported
    EASYBUILD = 'easybuild', (ERROR,)
    #: whether `eb` finds our easyblocks
    EASYBLOCKS = 'easyblocks', (ERROR, NOTE)
    #: whether our hooks are on
    HOOKS = 'hooks', (ERROR, WARNING, NOTE)
    #: which kinds of easyconfig get their tests counted
    COVERAGE = 'coverage', (NOTE,)
    #: what `EB_TESTDEPS_MODE` says
    MODE = 'mode', (ERROR, WARNING, NOTE)
    #: whether EasyBuild can use its module tool
    MODULES_TOOL = 'modules-tool', (WARNING, NOTE)
    #: the job's GPUs, and what each worker gets
    GPU = 'gpu', (ERROR, WARNING, NOTE)

    # Requirements
    #: the tests, or an installed package, cannot do without it
    MISSING_REQUIRED = 'missing-required', (ERROR,), Trait.BLOCKS_START | Trait.URGENT
    #: a required package is installed, but fails to import
    BROKEN_IMPORT = 'broken-import', (ERROR,), Trait.BLOCKS_START | Trait.URGENT
    #: some tests will skip or fail without it
    MISSING_OPTIONAL = 'missing-optional', (WARNING,), Trait.FOREBODES
    #: a version is outside its declared range
    VERSION_MISMATCH = 'version-mismatch', (WARNING,), Trait.FOREBODES
    #: modules bring different versions of a package
    SHADOWED = 'shadowed', (WARNING,), Trait.FOREBODES
    #: the check could not decide, and says why
    UNDECIDED = 'undecided', (WARNING, NOTE), Trait.FOREBODES
    #: a file could not be read
    BAD_INPUT = 'bad-input', (WARNING,)
    #: a patch could not be applied
    PATCH_FAILED = 'patch-failed', (WARNING,)
    #: an entry of `waived_requirements` no longer applies
    STALE_WAIVER = 'stale-waiver', (WARNING,)
    #: declared and absent, but no test imports it
    MISSING_UNUSED = 'missing-unused', (NOTE,), Trait.FOREBODES
    #: optional imports that are absent and declared nowhere
    UNDECLARED_OPTIONAL = 'undeclared-optional', (NOTE,), Trait.FOREBODES
    #: the source of `--source` declares a package differently
    REQUIREMENT_CHANGED = 'requirement-changed', (NOTE,)
    #: the source's tests would lack this, if the easyconfig ran them
    WOULD_NEED = 'would-need', (NOTE,)
    #: `waived_requirements` has silenced a finding
    WAIVED = 'waived', (NOTE,)
    #: there are no Python tests to run
    UNTESTED = 'untested', (NOTE,), Trait.IN_VERDICT

    # Building and installing
    #: a package's build lacks its backend, a plugin or an import; as a note, only something that it declares
    BUILD_REQUIREMENT = 'build-requirement', SEVERITIES, Trait.URGENT
    #: the backend is too old for a package's metadata
    OLD_BACKEND = 'old-backend', (ERROR,), Trait.URGENT
    #: a package's build needs one that is installed after it
    EXTENSION_ORDER = 'extension-order', SEVERITIES, Trait.URGENT
    #: a package's `requires-python` excludes the easyconfig's Python
    PYTHON_VERSION = 'python-version', (ERROR,), Trait.URGENT
    #: a package's own requirement is unmet, so `pip check` fails. A warning if `setup.py` computes the requirement
    PIP_CHECK = 'pip-check', (ERROR, WARNING)
    #: a CUDA easyconfig depends on the CPU build of jax, PyTorch or TensorFlow
    CPU_BUILD = 'cpu-build', (WARNING,), Trait.SHOWS_FIX

    # The outcomes of a run's tests
    #: more failures than `max_failed_tests`
    TESTS_FAILED = 'tests-failed', (ERROR,), Trait.FROM_OUTCOMES | Trait.SUMS_UP_TESTS | Trait.RESUMABLE
    #: files could not be collected
    COLLECTION_FAILED = 'collection-failed', (ERROR,), Trait.FROM_OUTCOMES | Trait.SUMS_UP_TESTS | Trait.RESUMABLE
    #: collected tests never ran
    NOT_RUN = 'not-run', (ERROR,), Trait.FROM_OUTCOMES | Trait.SUMS_UP_TESTS | Trait.RESUMABLE | Trait.INCOMPLETE
    #: fewer passes than `min_passed_tests`
    TOO_FEW_PASSED = 'too-few-passed', (ERROR,), Trait.FROM_OUTCOMES | Trait.RESUMABLE
    #: an id of `--only` matches no test
    NO_SUCH_TEST = 'no-such-test', (ERROR,), Trait.FROM_OUTCOMES
    #: failures within `max_failed_tests`
    TOLERATED = 'tolerated', (NOTE,), Trait.FROM_OUTCOMES | Trait.IN_VERDICT
    #: a rule's deselected tests pass now
    RULE_CAN_GO = 'rule-can-go', (NOTE,), Trait.FROM_OUTCOMES
    #: a rule's deselected tests still do not pass
    RULE_NEEDED = 'rule-needed', (NOTE,), Trait.FROM_OUTCOMES
    #: a rule or option matches no test
    STALE_DESELECT = 'stale-deselect', (WARNING,), Trait.SHOWS_FIX
    #: a rule or option matches more than it names
    BROAD_DESELECT = 'broad-deselect', (WARNING,), Trait.SHOWS_FIX
    #: a file was collected only on a later try
    FLAKY_COLLECTION = 'flaky-collection', (WARNING,)
    #: a failed test passed in a later call, which was no retry
    NOT_A_RETRY = 'not-a-retry', (NOTE,)
    #: in shards or a resumed run, a test that breaks another may not show
    PASSED_ALONE = 'passed-alone', (NOTE,), Trait.FROM_OUTCOMES
    #: `test` could not load a build dependency
    NOT_LOADED = 'not-loaded', (WARNING,), Trait.SHOWS_FIX
    #: only a new build can honour the easyconfig's changes
    EDIT_NOT_BUILT = 'edit-not-built', (WARNING,), Trait.SHOWS_FIX
    #: `test` did not repeat build commands that may change the source
    BUILD_NOT_REPEATED = 'build-not-repeated', (NOTE,)
    #: why `--resume` runs all tests again
    NOT_RESUMED = 'not-resumed', (NOTE,)
    #: the tests imported a module from the source tree, not the build
    NOT_BUILT = 'not-built', (ERROR, WARNING), Trait.ABOUT_PASSES | Trait.SHOWS_FIX
    #: the test helpers that came from the source tree
    FROM_SOURCE = 'from-source', (NOTE,), Trait.ABOUT_PASSES

    # A module without a test command
    #: where `test` found the tests
    SUITE_FOUND = 'suite-found', (NOTE,)
    #: a module that `test` loaded for them
    HELPER = 'helper', (NOTE,)
    #: tests did not run for want of this package
    LACKING = 'lacking', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE

    # A run's pytest calls and commands
    #: test files were never reached
    NOT_COLLECTED = 'not-collected', (ERROR,), Trait.HIDES_TESTS | Trait.CONSEQUENCE | Trait.RESUMABLE
    #: a pytest call never started
    CALL_NOT_RUN = 'call-not-run', (ERROR,), Trait.HIDES_TESTS | Trait.CONSEQUENCE | Trait.RESUMABLE
    #: pytest or a test script could not start, or broke down
    PYTEST_FAILED = 'pytest-failed', (ERROR, WARNING), Trait.HIDES_TESTS
    #: a call ran no test
    NO_TESTS = 'no-tests', (ERROR, WARNING), Trait.CONSEQUENCE
    #: failed tests do not account for a failing exit status
    EXIT_STATUS = 'exit-status', (ERROR, WARNING), Trait.CONSEQUENCE | Trait.PER_SHARD
    #: an excused failure may have cut `runtest` short
    UNCLEAR_END = 'unclear-end', (ERROR,)
    #: a pytest process died between tests
    CRASH_OUTSIDE_TESTS = 'crash-outside-tests', (ERROR, WARNING)
    #: pytest hung outside a test
    STALLED = 'stalled', (ERROR,), Trait.PER_SHARD
    #: an MPI rank did not report
    RANK_MISSING = 'rank-missing', (ERROR,)
    #: the ledger could not be written
    LEDGER_LOST = 'ledger-lost', (ERROR,), Trait.HIDES_TESTS | Trait.PER_SHARD
    #: tests are judged by their exit status alone
    UNCOUNTED = 'uncounted', (WARNING, NOTE)

    # A run as a whole
    #: an easyblock failed its own test step
    EASYBLOCK_FAILED = 'easyblock-failed', (ERROR,), Trait.CONSEQUENCE
    #: the test step was skipped
    SKIPPED = 'skipped', (NOTE,), Trait.IN_VERDICT
    #: nearly all tests crashed, or failed for one cause
    GAVE_UP = 'gave-up', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE
    #: a signal or `scancel` ended the run
    CANCELLED = 'cancelled', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE | Trait.CUT_SHORT
    #: the run goes on, or was killed
    UNFINISHED = 'unfinished', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE | Trait.CUT_SHORT | Trait.INCOMPLETE
    #: Slurm's state for a shard that did not end
    SCHEDULER = 'scheduler', (ERROR,), Trait.PER_SHARD | Trait.RESUMABLE | Trait.INCOMPLETE
    #: a shard has no record
    SHARD_MISSING = 'shard-missing', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE
    #: a shard has two records
    SHARD_DOUBLED = 'shard-doubled', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE
    #: a shard belongs to another run
    SHARD_FOREIGN = 'shard-foreign', (ERROR,), Trait.RESUMABLE | Trait.INCOMPLETE
    #: shards collected different tests
    SHARDS_DIFFER = 'shards-differ', (ERROR,), Trait.INCOMPLETE
    #: why one package of many could not be tested
    NOT_TESTED = 'not-tested', (ERROR,), Trait.INCOMPLETE
    #: the verdict of another record of the module in the same folder
    OTHER_RECORD = 'other-record', (ERROR, NOTE), Trait.RESUMABLE

    # GPUs
    #: `test_gpu = 'require'`, and there is no GPU
    GPU_MISSING = 'gpu-missing', (ERROR,), Trait.BLOCKS_START
    #: a GPU build's tests ran on the CPU
    GPU_UNUSED = 'gpu-unused', (ERROR,)
    #: it is not known whether the job has a GPU, or whether the tests used it
    GPU_UNCONFIRMED = 'gpu-unconfirmed', (WARNING,)
    #: the easyconfig names a GPU outside the job
    FOREIGN_GPU = 'foreign-gpu', (WARNING,)
    #: jax finds libdevice only in the tests
    LIBDEVICE = 'libdevice', (WARNING,), Trait.SHOWS_FIX

    # From `explain`
    #: a signal ended the tests
    SIGNAL = 'signal', (ERROR,)
    #: the job reached its time limit
    TIME_LIMIT = 'time-limit', (ERROR,)
    #: the job ran out of memory
    OUT_OF_MEMORY = 'out-of-memory', (ERROR,)
    #: the log has eb-testdeps's own verdict
    VERDICT = 'verdict', (ERROR, NOTE)
    #: the first error of a compiler, a backend or an import, in a step other than the tests
    STEP_FAILED = 'step-failed', (ERROR,)
    #: an error that may or may not be the tests'
    UNREAD_ERROR = 'unread-error', (ERROR,)
    #: `--ignore-test-failure` was given
    IGNORED = 'ignored', (NOTE,)
    #: no test failed
    NO_TEST_FAILURE = 'no-test-failure', (NOTE,)

    def __new__(cls, text: str, severities: tuple[str, ...] = SEVERITIES, traits: Trait = Trait.NONE) -> Code:
        code = str.__new__(cls, text)
        code._value_ = text
        code.severities = severities
        code.traits = traits
        return code

    @classmethod
    def _missing_(cls, value: object) -> Code:
        """A record of a later release may have codes that we do not know. They are kept, and have no traits."""
        code = str.__new__(cls, value)
        code._name_ = code._value_ = str(value)
        code.severities = SEVERITIES
        code.traits = Trait.NONE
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
    #: What the project declares of `package`, in pip's format. Only such a package may be fetched.
    requirement: Optional[str] = field(default=None, metadata=NOT_STORED)
    #: For failed tests, the error that most of them share, and that the fix is for.
    cause: Optional[str] = None
    #: The text of a new easyconfig for the package. Only the records of earlier releases have this.
    draft: Optional[str] = None
    #: For a version that is out of range: its import names, and the comment on its pin.
    modules: tuple[str, ...] = field(default=(), metadata=NOT_STORED)
    comment: str = field(default='', metadata=NOT_STORED)
    #: If the fix is another order of two modules or extensions: the one that is to come first, and the other.
    order: tuple[str, ...] = ()
    #: If `fix` names one of our parameters: the fix for a stock easyconfig, which is empty if there is none.
    stock_fix: Optional[str] = field(default=None, metadata=NOT_STORED)

    def __post_init__(self) -> None:
        object.__setattr__(self, 'code', Code(self.code))  # it may be given as a string

    def for_stock_easyconfig(self) -> Finding:
        """This finding with a fix that names none of our parameters."""
        if self.stock_fix is None:
            return self
        return replace(self, fix=self.stock_fix or None)

    def to_json(self) -> dict[str, Any]:
        """The finding as records and commands print it."""
        data: dict[str, Any] = {}
        for key in keys_of(Finding):
            value = getattr(self, key)
            if value:
                data[key] = list(value) if isinstance(value, tuple) else value
        data['code'] = self.code.value
        return data


def undecided(message: str, package: str | None = None, evidence: Iterable[str] = ()) -> Finding:
    """A warning that something could not be judged."""
    return Finding(Code.UNDECIDED, WARNING, message, package, evidence=tuple(evidence))


def bad_input(message: str) -> Finding:
    """A warning that a file could not be read. It hides no other finding, and stops no test."""
    return Finding(Code.BAD_INPUT, WARNING, message)


def errors(findings: Iterable[Finding]) -> list[Finding]:
    """The findings that block."""
    return [finding for finding in findings if finding.severity == ERROR]


def with_trait(findings: Iterable[Finding], trait: Trait) -> list[Finding]:
    return [finding for finding in findings if finding.code.has(trait)]


def is_at_least(finding: Finding, severity: str) -> bool:
    """Whether a finding is as grave as that severity, or graver."""
    return SEVERITIES.index(finding.severity) <= SEVERITIES.index(severity)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, the gravest first, and otherwise in the order given."""
    return sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity))
