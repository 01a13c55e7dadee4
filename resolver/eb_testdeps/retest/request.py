"""What `eb-testdeps test` is asked to do, and the checks on that before anything runs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Optional, Protocol

from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.settings import SANITY_CHECK, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import holds_shards, shard_folder
from eb_testdeps.retest.runs import open_run
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError


class Shard(NamedTuple):
    """One of the parts into which a suite is split."""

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
    #: The run by whose durations the shards are balanced.
    durations: Path | None = None
    #: The run to resume.
    resume: Path | None = None
    #: Which version of a module's `multi_deps` to test, counted from 0.
    iteration: int = 0

    def arguments(self, easybuild_options: Sequence[str] = ()) -> list[str]:
        """The arguments for `eb-testdeps` that repeat this request from any folder, without --output and --shard."""
        name = self.name
        if name.endswith('.eb') and os.path.exists(name):
            name = os.path.abspath(name)
        arguments = ['test', name]

        selection = self.selection
        if 'paths' in selection:
            arguments += ['--paths', *selection['paths']]
        if selection.get('only_deselected'):
            arguments.append('--only-deselected')
        for test in selection.get('only', ()):
            arguments.append(f'--only={test}')
        for module in selection.get('modules', ()):
            arguments.append(f'--with={module}')

        values = {
            '--source': selection.get('source'),
            '--resume': os.path.abspath(self.resume) if self.resume else None,
            '--durations': self.durations,
            '--extension': selection.get('extension'),
            '--testopts': selection.get('testopts'),
            '--sample': selection.get('sample'),
            '--workers': self.workers,
        }
        for option, value in values.items():
            if value is not None:
                arguments.append(f'{option}={value}')
        for option in easybuild_options:
            arguments.append(f'--eb={option}')
        return arguments


class Subject(Protocol):
    """A package that can be tested outside a build: one of an installed module, or of a failed build.

    The implementation needs EasyBuild, and so is in `eb.installed`.
    """

    @property
    def root(self) -> str | None:
        """The installation's folder, in which nothing may change."""

    @property
    def settings(self) -> Settings:
        """How the package's easyconfig runs the tests."""

    @property
    def easyconfig_path(self) -> str:
        """The path of the package's easyconfig."""

    def first_record(self) -> Record:
        """A record without tests, which names the package, its build and its source."""

    def job(self, first: Record, scratch: str) -> Job:
        """Unpack the source into the folder `scratch`, and return a job that starts from the record `first`."""

    def with_module(self, name: str) -> Subject:
        """The same package, to be tested with a module added or swapped in."""

    def runtime_modules(self) -> list[str]:
        """The modules that the package's users get."""

    def other_modules(self) -> list[tuple[str, Recipe]]:
        """The site's installed modules: the name that `module load` takes, and the recipe."""


#: Finds the package that a request names. The second argument is the run to resume.
SubjectFinder = Callable[[Request, Optional[Record]], Subject]


@dataclass(frozen=True)
class Retest:
    """A request that is ready to run: its package has been found, and the run to resume has been opened."""

    request: Request
    subject: Subject
    #: What is known before any test runs.
    first_record: Record
    #: The run to resume.
    earlier: Record | None
    output: Path
    #: The record of a finished run, which stands in for this one if nothing has changed since.
    reusable_record: Record | None = None
    #: TMPDIR for the tests; None leaves the caller's.
    tmpdir: str | None = None
    #: Go on although nearly all tests fail for one cause.
    runs_all: bool = False


def request_to_repeat(run: Record, place: Path, output: Path | None) -> Request:
    """A request to test again what `run` has tested. `place` is where that run lies."""
    if run.step == SANITY_CHECK:
        raise InputError(f'{place}: those tests ran in the sanity check, which only `eb` can repeat')
    if not run.easyconfig_path and not run.module:
        raise InputError(f'{place}: the record does not say which module it is of')
    return Request(run.easyconfig_path or run.module, output=output, resume=place)


def prepare_retest(request: Request, find: SubjectFinder) -> Retest:
    """Open the run to resume, and find the package to test. Raises InputError if the two do not fit together."""
    earlier = None
    if request.resume:
        earlier = _open_run_to_resume(request, request.resume)
        request = _with_earlier_selection(request, earlier)
    subject = find(request, earlier)

    first_record = replace(subject.first_record(), selection=request.selection)
    if request.name.endswith('.eb'):
        first_record = replace(first_record, easyconfig_path=os.path.abspath(subject.easyconfig_path))
    if earlier and not _is_same_build(earlier, first_record):
        reason = f'that run tested another build or source ({earlier.module})'
        advice = 'name a newer run; or, if the easyconfig has an edit that needs it, build again'
        raise InputError(f'{request.resume}: {reason}; {advice}')

    default_output = Path(f'testdeps-{first_record.name}-{time.strftime("%Y%m%d-%H%M%S")}-{os.getpid()}')
    output = (request.output or default_output).resolve()
    if subject.root and output.is_relative_to(os.path.realpath(subject.root)):
        raise InputError(f'{output}: the output must lie outside the installation')
    return Retest(request=request, subject=subject, first_record=first_record, earlier=earlier, output=output)


def _open_run_to_resume(request: Request, run: Path) -> Record:
    """A shard that goes on in its own folder needs only its own record. In any other case, all shards are merged."""
    if request.shard is None:
        return open_run([run])
    folder = shard_folder(run, request.shard.number)
    if request.output and request.output.resolve() == folder.resolve():
        return open_run([folder], merged=False)
    return open_run([run], merged=holds_shards(run))


def _with_earlier_selection(request: Request, earlier: Record) -> Request:
    """Give the request the options of the run that it resumes.

    Another choice of tests would leave gaps, so only --source and --with may differ.
    """
    for name, value in request.selection.items():
        if name not in ('source', 'modules') and value != earlier.selection.get(name):
            option = '--' + name.replace('_', '-')
            raise InputError(f'{request.resume}: that run had another {option}; leave the option out')
    return replace(request, selection={**earlier.selection, **request.selection})


def _is_same_build(earlier: Record, first_record: Record) -> bool:
    """The record of a successful build has no `build` id, and so fits any installation of its module."""
    return earlier.module == first_record.module and earlier.build in ('', first_record.build)
