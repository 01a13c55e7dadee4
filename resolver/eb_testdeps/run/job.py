"""What one test step is given. The easyblocks and `eb-testdeps test` each make a job, and `run.step` runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eb_testdeps.record.model import Record
from eb_testdeps.run import environment
from eb_testdeps.run.plan import Choice
from eb_testdeps.run.profile import Profile
from eb_testdeps.run.progress import Progress
from eb_testdeps.settings import REPORT, Group, Settings
from eb_testdeps.supply.model import Package
from eb_testdeps.verdict.fixes import Catalogue


@dataclass(frozen=True)
class Job:
    #: What is known before the run: the names, the mode, the folder for the ledger, and the tests of a run to resume.
    record: Record
    settings: Settings
    python: str
    #: The source folder, where the tests start.
    root: str
    env: Mapping[str, str]
    #: The software's import name.
    package: str
    parallel: int = 1
    profile: Profile = field(default_factory=Profile)
    catalogue: Catalogue = field(default_factory=Catalogue)
    listed: Sequence[Package] = ()
    #: The part of each group to run, by its name; all of it if absent, and none for None.
    choices: Mapping[str, Choice | None] = field(default_factory=dict)
    #: An installed module is under test, so even a shell string must import that.
    installed: bool = False
    is_secret: Callable[[str, str], bool] = lambda name, value: False

    @property
    def hands_off(self) -> bool:
        return self.record.mode == REPORT

    def environment(self, group: Group | None = None, is_script: bool = False) -> dict[str, str]:
        """Of a composed group, or else of the shell string. A script that we cannot see into may use the scheduler."""
        settings = self.settings
        if self.hands_off and group is None:
            return dict(self.env)
        text = settings.pretestopts if group else settings.shell_string or ''
        env = dict(self.env)
        if not is_script and not (group and group.launcher):
            env = environment.without_scheduler(env, f'{text} {settings.testopts} {group.opts if group else ""}')
        env.update(environment.hiding_gpus(self.profile) if settings.gpu == 'off' else {})
        own = {**settings.env, **(group.env if group else {})}
        return environment.with_exports(env, () if self.hands_off else self.profile.exports, own, text)


@dataclass(frozen=True)
class Console:
    say: Callable[[str], None]
    progress: Progress
    #: Stores the record: once when the tests start, and again at the end.
    save: Callable[[Record], None]
    #: Gets each command before it starts, and may change it.
    before: Callable[[str], str] = str
    #: Gets each command when it has ended, with its exit status and the files that hold its output.
    after: Callable[[str, int | None, list[Path]], None] = lambda command, status, output: None
