"""What `eb-testdeps test` is asked to do, and the checks on that before anything runs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import holds_shards, shard_folder
from eb_testdeps.retest.runs import open_run
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError


class Shard(NamedTuple):
    """One of the parts of a suite."""

    #: Counted from 1.
    number: int
    total: int


@dataclass(frozen=True)
class Request:
    """The options of `eb-testdeps test`, without those for Slurm."""

    #: An easyconfig or a module.
    name: str
    selection: Selection = field(default_factory=lambda: Selection())
    output: Path | None = None
    workers: int | None = None
    shard: Shard | None = None
    #: The run to balance the shards by, and the run to resume.
    durations: Path | None = None
    resume: Path | None = None
    #: Of a module with `multi_deps`.
    iteration: int = 0

    def arguments(self, easybuild_options: Sequence[str] = ()) -> list[str]:
        """Those with which `eb-testdeps` does this from any folder, apart from the output and the shard."""
        selection, name = self.selection, self.name
        if name.endswith('.eb') and os.path.exists(name):
            name = os.path.abspath(name)
        values = {
            'source': selection.get('source'),
            'resume': self.resume and os.path.abspath(self.resume),
            'durations': self.durations,
            'extension': selection.get('extension'),
            'testopts': selection.get('testopts'),
            'sample': selection.get('sample'),
            'workers': self.workers,
        }
        words = ['test', name]
        if 'paths' in selection:
            words += ['--paths', *selection['paths']]
        if selection.get('only_deselected'):
            words.append('--only-deselected')
        words += [f'--only={test}' for test in selection.get('only', ())]
        words += [f'--with={module}' for module in selection.get('modules', ())]
        words += [f'--{option}={value}' for option, value in values.items() if value is not None]
        return words + [f'--eb={option}' for option in easybuild_options]


class Subject(Protocol):
    """Something that can be tested outside a build, such as `eb.installed.Installed`."""

    @property
    def root(self) -> str | None:
        """Its installation, in which nothing may change."""

    @property
    def settings(self) -> Settings:
        """How its easyconfig runs the tests."""

    @property
    def easyconfig_path(self) -> str:
        """Where that easyconfig lies."""

    def first_record(self) -> Record:
        """A record that names it, its build and its source."""

    def job(self, first: Record, scratch: str) -> Job:
        """A job on a fresh copy of its source, in `scratch`."""

    def with_module(self, name: str) -> Subject:
        """The same, with a module added or swapped in."""

    def runtime_modules(self) -> list[str]:
        """The modules that its users get."""

    def other_modules(self) -> list[tuple[str, Recipe]]:
        """The site's installed modules, each as `module load` calls it, and with its recipe."""


@dataclass(frozen=True)
class Retest:
    """A request, with all that it names found."""

    request: Request
    subject: Subject
    first: Record
    #: The run to resume.
    earlier: Record | None
    output: Path
    #: A whole run that takes this one's place if nothing has changed since.
    unless_same: Record | None = None
    #: The folder for the tests' temporary files, if they are not to use the caller's.
    tmpdir: str | None = None
    #: As in `RunOptions`.
    runs_all: bool = False


def repeating(run: Record, place: Path, output: Path | None) -> Request:
    """A request for what the run in that place has tested."""
    if not run.easyconfig_path and not run.module:
        raise InputError(f'{place}: the record does not say which module it is of')
    return Request(run.easyconfig_path or run.module, output=output, resume=place)


def prepare(request: Request, find: Callable[[Request, Record | None], Subject]) -> Retest:
    """Open the run to resume, and let `find` give what to test. Raises InputError if they do not fit together."""
    earlier = _open_earlier(request, request.resume) if request.resume else None
    if earlier:
        request = _with_selection_of(earlier, request)
    subject = find(request, earlier)
    first = replace(subject.first_record(), selection=request.selection)
    if request.name.endswith('.eb'):
        first = replace(first, easyconfig_path=os.path.abspath(subject.easyconfig_path))
    if earlier and (earlier.module != first.module or earlier.build not in ('', first.build)):
        raise InputError(
            f'{request.resume}: that run tested another build or source ({earlier.module}); name a newer run'
        )
    fresh = Path(f'testdeps-{first.name}-{time.strftime("%Y%m%d-%H%M%S")}-{os.getpid()}')
    output = (request.output or fresh).resolve()
    if subject.root and output.is_relative_to(os.path.realpath(subject.root)):
        raise InputError(f'{output}: the output must lie outside the installation')
    return Retest(request, subject, first, earlier, output)


def _open_earlier(request: Request, run: Path) -> Record:
    """A shard that goes on in its own folder needs only itself. In any other case, all shards are merged."""
    if request.shard is None:
        return open_run([run])
    own = shard_folder(run, request.shard.number)
    if request.output and request.output.resolve() == own.resolve():
        return open_run([own], merged=False)
    return open_run([run], merged=holds_shards(run))


def _with_selection_of(earlier: Record, request: Request) -> Request:
    """Another choice of tests would leave gaps. Only the source's place and the modules may differ."""
    for name, value in request.selection.items():
        if name not in ('source', 'modules') and value != earlier.selection.get(name):
            raise InputError(f'{request.resume}: that run had another --{name.replace("_", "-")}; leave the option out')
    return replace(request, selection={**earlier.selection, **request.selection})
