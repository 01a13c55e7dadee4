"""One command for the supervisor to run, and what all commands of a test step have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eb_testdeps.check.checks import CheckResult
from eb_testdeps.inside.protocol import Build, Plan, Variables
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.model.settings import DEFAULT_TEST_TIMEOUT
from eb_testdeps.run.job import Job
from eb_testdeps.run.machine.hardware import Hardware
from eb_testdeps.run.plugin import Plugin


@dataclass(frozen=True)
class Launch:
    """One shell command, with all that it takes to start and to watch it."""

    command: str
    cwd: str
    env: Mapping[str, str]
    purpose: Purpose
    #: What our plugin is to do in the command's pytest calls. None for `pretestopts`, which runs without the plugin.
    plan: Plan | None
    group: str = ''
    #: The seconds that one test may take.
    timeout: float | None = None
    #: The seconds that pytest may take to start, to collect one file, and to exit.
    startup_timeout: float | None = None
    #: See `Hardware.cpu_settings`.
    cpu_settings: Sequence[str] = ()


@dataclass(frozen=True)
class StepSetup:
    """What is settled for a whole test step before its first command. Each `Launch` is made from this."""

    job: Job
    hardware: Hardware
    checked: CheckResult
    plugin: Plugin
    startup_timeout: float
    # `Plan` says what the other fields mean.
    root: str
    variables: Variables
    build: Build
    missing_package_errors: Sequence[str]
    partial: bool
    is_repeat: bool

    @property
    def group_timeout(self) -> float:
        """The seconds that one test of a group may take. Unlike `runtest`, a group has a limit by default."""
        timeout = self.job.settings.timeout
        return DEFAULT_TEST_TIMEOUT if timeout is None else timeout
