"""How the tests are to run: the site's mode, and an easyconfig's settings as plain data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from eb_testdeps.model.cpu import is_this_cpu
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import did_you_mean

ENFORCE, REPORT, OFF = MODES = ('enforce', 'report', 'off')
#: The kinds of test step: that of our easyblocks; PythonPackage's, which the hooks take over; and an easyblock's own.
OURS, GENERIC, OWN = STEPS = ('ours', 'generic', 'own')
#: In a record, the step of tests that run in the sanity check.
SANITY_CHECK = 'sanity-check'
#: With `test_paths`. Six times what Bazel allows a whole shard of an ordinary test target.
DEFAULT_TEST_TIMEOUT = 1800


def site_mode(env: Mapping[str, str] = os.environ) -> str:
    """The mode that EB_TESTDEPS_MODE names. Raises InputError for a wrong one."""
    mode = env.get('EB_TESTDEPS_MODE', '').strip().lower() or ENFORCE
    if mode not in MODES:
        raise InputError(f'EB_TESTDEPS_MODE is {mode!r}, but must be enforce, report or off{did_you_mean(mode, MODES)}')
    return mode


@dataclass(frozen=True)
class Rule:
    """A file, folder, class or test with its parameters; or, after `glob:`, a pattern with * and ?."""

    id: str
    reason: str = ''
    #: Architectures and microarchitectures; none for all.
    arch: tuple[str, ...] = ()
    #: 'cpu', 'gpu' or None for both.
    device: str | None = None

    def applies(self, on_gpu: bool) -> bool:
        """Whether the rule is for this machine."""
        if self.arch and not any(is_this_cpu(name) for name in self.arch):
            return False
        device = 'gpu' if on_gpu else 'cpu'
        return self.device in (None, device)


@dataclass(frozen=True)
class Group:
    """One composed pytest run. The main one has no name."""

    name: str
    paths: tuple[str, ...]
    env: Mapping[str, str | None] = field(default_factory=dict)
    launcher: str = ''
    opts: str = ''
    workers: int | None = None


@dataclass(frozen=True)
class Settings:
    """The test parameters of one package. `parameters.PARAMETERS` says what each means."""

    runtest: str | None = None
    pretestopts: str = ''
    testopts: str = ''
    paths: tuple[str, ...] = ()
    requirements: tuple[str, ...] | None = None
    waivers: Mapping[str, str] = field(default_factory=dict)
    deselected: tuple[Rule, ...] = ()
    isolated: tuple[Rule, ...] = ()
    env: Mapping[str, str | None] = field(default_factory=dict)
    gpu: str = 'auto'
    workers: int | None = None
    retries: int = 0
    timeout: float | None = None
    max_failed: int = 0
    min_passed: int = 1
    groups: tuple[Group, ...] = ()
    #: `runtest` was a tuple of one string, which stock EasyBuild skips.
    runtest_was_tuple: bool = False
    source_only: tuple[str, ...] = ()
    #: Why `workers` has its value, for the line that tells how many there are.
    why_workers: str = 'as test_workers says'

    def with_workers(self, number: int | None, why: str) -> Settings:
        """These settings with that many workers, unless the number is None."""
        if number is None:
            return self
        return replace(self, workers=number, why_workers=why)

    @property
    def shell_string(self) -> str | None:
        """The command that runs as written, put together as PythonPackage does."""
        if self.paths or not self.runtest:
            return None
        return ' '.join([self.pretestopts, self.runtest, self.testopts]).strip()

    @property
    def composed(self) -> tuple[Group, ...]:
        """The groups for which we compose the pytest calls, the main one first."""
        if not self.paths:
            return self.groups
        return Group('', self.paths), *self.groups

    @property
    def has_tests(self) -> bool:
        """Whether there is anything to run."""
        return bool(self.shell_string or self.composed)
