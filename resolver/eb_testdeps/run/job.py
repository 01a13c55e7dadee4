"""What one test step is given. The easyblocks and `eb-testdeps test` each make a job, and `step.run_job` runs it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from eb_testdeps.check.checks import CheckResult
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.check.supply.model import Package
from eb_testdeps.inside.protocol import Choice, Secrets
from eb_testdeps.model.profile import Profile
from eb_testdeps.model.settings import REPORT, Group, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.environment import with_changes, with_exports, without_gpus, without_scheduler
from eb_testdeps.run.progress import Progress

#: Stands for the group of `test_paths` where only its environment matters.
MAIN_GROUP = Group(name='', paths=())


@dataclass(frozen=True)
class Software:
    """The package under test."""

    import_name: str
    profile: Profile = field(default_factory=Profile)
    #: An installed module is under test, so even `runtest` must import that, and not the source tree.
    is_installed: bool = False
    #: The easyconfig promises that the package can be imported, so tests that skip without it prove nothing.
    must_import: bool = False
    #: The easyconfig has `testinstall`, so it means its tests to import that temporary installation.
    has_test_installation: bool = False
    #: Takes one of pytest's options with its value, and returns what the easyconfig's comments say about that.
    stated_reason: Callable[[str, str], str] = lambda option, value: ''

    def with_stated_reasons(self, record: Record) -> Record:
        """The record with a reason for each option that leaves tests out, as far as the easyconfig gives one."""
        rules = []
        for rule in record.rules:
            if not rule.is_parameter:
                rule = replace(rule, reason=self.stated_reason(rule.source, rule.rule))
            rules.append(rule)
        return replace(record, rules=tuple(rules))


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
    #: The easyconfig does not run these tests. So a test that lacks a package is left out, and stops no others.
    runs_what_it_can: bool = False

    @property
    def profile(self) -> Profile:
        return self.software.profile

    @property
    def report_only(self) -> bool:
        """Whether the tests must get what stock EasyBuild gives them, and nothing else."""
        return self.record.mode == REPORT

    @cached_property
    def suite(self) -> Suite:
        """The tests as the check reads them, with the environment of `runtest`, or else of `test_paths`."""
        command = command_of(self.settings, self.root, self.runtime.env)
        group = None if self.settings.shell_string else MAIN_GROUP
        return Suite(
            name=self.record.name,
            root=self.site_packages or self.root,
            command=command,
            env=self.environment(group, command.is_script),
            requirements=self.settings.requirements,
        )

    def with_variables(self, changes: Mapping[str, str | None]) -> Job:
        """A copy of the job with a changed environment. A value of None unsets a variable."""
        runtime = replace(self.runtime, env=with_changes(self.runtime.env, changes))
        return replace(self, runtime=runtime)

    def environment(self, group: Group | None = None, is_script: bool = False) -> dict[str, str]:
        """The environment that a group's tests get; without a group, the one that `runtest` gets.

        `is_script` says that the command is a script that we cannot see into. It keeps the scheduler's variables, as
        a launcher does.
        """
        settings = self.settings
        env = dict(self.runtime.env)
        if group is None:
            if self.report_only:
                return env
            shell_text = settings.shell_string or ''
            command = shell_text
            test_env = settings.env
        else:
            shell_text = settings.pretestopts
            command = f'{settings.pretestopts} pytest {settings.testopts} {group.opts}'
            test_env = {**settings.env, **group.env}

        if group is not None or self.software.is_installed:
            # Test ids that come from a set must be the same in each worker, retry, shard and resumed run.
            env.setdefault('PYTHONHASHSEED', '0')
        has_launcher = group is not None and bool(group.launcher)
        if not is_script and not has_launcher:
            env = without_scheduler(env, command)
        if settings.gpu == 'off':
            env = without_gpus(env, self.profile)
        exports = () if self.report_only else self.profile.exports
        return with_exports(env, exports, test_env, shell_text)


@dataclass(frozen=True)
class Resumption:
    """Where a run starts from."""

    #: The unfinished record, with any results that it takes over from an earlier run.
    record: Record
    #: The tests that are left to run, by the name of their group; None if the group has none left.
    choices: Mapping[str, Choice | None]
    #: An earlier run has come to the end of the whole suite.
    is_repeat: bool = False


@dataclass(frozen=True)
class RunOptions:
    """How one run of a job differs from the run in a build, which has all the defaults."""

    #: The part of each group to run.
    choice: Choice = Choice()
    #: Takes over the results of an earlier run. It is called after the check, when all is known that a pass depends on.
    resume: Callable[[Record, Job, Mapping[str, Choice]], Resumption] | None = None
    #: Run these parts of these groups again, and nothing of any other group.
    rerun: Mapping[str, Choice] | None = None
    #: The check's result, if the same job has been checked before.
    checked: CheckResult | None = None
    #: When to stop the tests, by `time.monotonic`.
    deadline: float = math.inf
    #: Go on although nearly all tests fail for one cause.
    runs_all: bool = False

    @property
    def picks_tests(self) -> bool:
        """Whether the user has named the tests to run, or has asked for those of `deselected_tests`."""
        return bool(self.choice.named) or self.choice.select_ruled

    @property
    def expects_failures(self) -> bool:
        """Whether the tests were picked because they have failed, or by name."""
        if self.resume or self.rerun is not None:
            return True
        return self.choice.select is not None or self.picks_tests


@dataclass(frozen=True)
class Console:
    """How a test step talks to its caller."""

    say: Callable[[str], None]
    progress: Progress
    #: Stores the record: once when the tests start, and again at the end.
    save: Callable[[Record], None]
    #: Gets each command before it starts, and returns the command to run.
    before: Callable[[str], str] = lambda command: command
    #: Gets each command when it has ended, with its exit status and the files that hold its output.
    after: Callable[[str, int | None, list[Path]], None] = lambda command, status, output: None


class HookError(Exception):
    """Wraps an exception that is no bug of ours, such as one that a site's hook raises in `Console.before`."""
