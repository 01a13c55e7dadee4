"""What one test step is given. The easyblocks and `eb-testdeps test` each make a job, and `run.step` runs it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from eb_testdeps.check.checks import Checked
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.check.supply.model import Package
from eb_testdeps.inside.protocol import Choice, Plan, Secrets
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.model.profile import Profile
from eb_testdeps.model.settings import REPORT, Group, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run import environment
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.progress import Progress


@dataclass(frozen=True)
class Resumption:
    """Where a run starts from."""

    #: With the tests that it takes over from an earlier run.
    record: Record
    #: What is left to run of each group; None for nothing.
    choices: Mapping[str, Choice | None]
    #: The earlier run has come to the end of its whole suite.
    is_repeat: bool = False


@dataclass(frozen=True)
class Software:
    """The package whose tests these are."""

    import_name: str
    profile: Profile = field(default_factory=Profile)
    #: An installed module is under test, so even a shell string must import that.
    is_installed: bool = False
    #: Its easyconfig promises that it can be imported, so tests that skip without it prove nothing.
    must_import: bool = False


@dataclass(frozen=True)
class Runtime:
    """What the site gives the tests: a Python with its modules loaded, and cores."""

    python: str
    env: Mapping[str, str]
    #: How many cores EasyBuild may use.
    parallel: int = 1
    #: The packages that the easyconfig says are there by now.
    listed: Sequence[Package] = ()
    #: The easyconfigs that a fix may name.
    catalogue: Catalogue = field(default_factory=Catalogue)
    secrets: Secrets = Secrets()


@dataclass(frozen=True)
class RunOptions:
    """How one run of a job differs from the run in a build, which has all the defaults."""

    #: The part of each group to run.
    choice: Choice = Choice()
    #: Takes over from an earlier run. It is called after the check, when all is known that a pass depends on.
    resume: Callable[[Record, Job, Mapping[str, Choice]], Resumption] | None = None
    #: Run these parts of these groups again, and nothing of any other group.
    rerun: Mapping[str, Choice] | None = None
    #: The check's result, if the same job has been checked before.
    checked: Checked | None = None
    #: When to stop the tests, by `time.monotonic`.
    deadline: float = math.inf
    #: Go on although nearly all tests fail for one cause.
    runs_all: bool = False

    @property
    def expects_failures(self) -> bool:
        """Whether the tests were picked because they have failed, or by name."""
        if self.resume or self.rerun is not None:
            return True
        return self.choice.select is not None or bool(self.choice.named) or self.choice.select_ruled


@dataclass(frozen=True)
class Job:
    """One package's tests: whose they are, where they lie, and how the easyconfig runs them."""

    #: What is known before the run: the names, the mode, and the folder for the ledger.
    record: Record
    software: Software
    runtime: Runtime
    settings: Settings
    #: The source folder, where the tests start.
    root: str
    #: The folder that holds the tests, if they are installed and not in `root`.
    site_packages: str | None = None
    #: No easyconfig has promised these tests anything. So those that lack a package are left out, and stop no others.
    runs_what_it_can: bool = False

    def with_variables(self, changes: Mapping[str, str | None]) -> Job:
        """The same job in a changed environment. None unsets a variable."""
        runtime = replace(self.runtime, env=environment.changed(self.runtime.env, changes))
        return replace(self, runtime=runtime)

    @property
    def report_only(self) -> bool:
        """Whether the tests must get what stock EasyBuild gives them, and nothing else."""
        return self.record.mode == REPORT

    @cached_property
    def suite(self) -> Suite:
        """Its tests, as the check reads them: with the environment of the shell string, or else of the main group."""
        settings, command = self.settings, command_of(self.settings, self.root, self.runtime.env)
        env = self.environment(None if settings.shell_string else Group('', ()), command.is_script)
        return Suite(self.record.name, self.site_packages or self.root, command, env, settings.requirements)

    def environment(self, group: Group | None = None, is_script: bool = False) -> dict[str, str]:
        """The environment that a group's tests get; without a group, that of the shell string.

        A script that we cannot see into keeps the scheduler's variables, as a launcher does.
        """
        settings, env = self.settings, dict(self.runtime.env)
        if self.report_only and group is None:
            return env
        if group is None:
            text = command = settings.shell_string or ''
            own = settings.env
        else:
            text, command = settings.pretestopts, f'{settings.pretestopts} pytest {settings.testopts} {group.opts}'
            own = {**settings.env, **group.env}
        if group or self.software.is_installed:
            # Ids that come from a set must be the same in each worker, retry, shard and resumed run.
            env.setdefault('PYTHONHASHSEED', '0')
        if not is_script and not (group and group.launcher):
            env = environment.without_scheduler(env, command)
        if settings.gpu == 'off':
            env.update(environment.hiding_gpus(self.software.profile))
        return environment.with_exports(env, () if self.report_only else self.software.profile.exports, own, text)


@dataclass(frozen=True)
class Launch:
    """One command for the supervisor."""

    command: str
    cwd: str
    env: Mapping[str, str]
    plan: Plan
    purpose: Purpose
    group: str = ''
    #: Seconds for one test; and for pytest's start, for collecting one file, and for its exit.
    timeout: float | None = None
    startup_timeout: float | None = None
    #: See `Hardware.cpu_settings`.
    cpu_settings: Sequence[str] = ()


class HookError(Exception):
    """Carries an exception out of a console's function, such as a site's hook, that is no fault of ours."""


@dataclass(frozen=True)
class Console:
    """How a test step talks to its caller."""

    say: Callable[[str], None]
    progress: Progress
    #: Stores the record: once when the tests start, and again at the end.
    save: Callable[[Record], None]
    #: Gets each command before it starts, and may change it.
    before: Callable[[str], str] = str
    #: Gets each command when it has ended, with its exit status and the files that hold its output.
    after: Callable[[str, int | None, list[Path]], None] = lambda command, status, output: None
