"""Run a retest on this machine."""

from __future__ import annotations

import contextlib
import errno
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from eb_testdeps.inside.protocol import Choice
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import CANCELLED, FILE_NAME, Record
from eb_testdeps.record.parts import Scope
from eb_testdeps.record.store import holds_shards, locked, read_record, shard_folder, store
from eb_testdeps.retest.later_runs import remember_run
from eb_testdeps.retest.lead_in import suspects, with_needs_met
from eb_testdeps.retest.narrowing import requested_job, requested_part
from eb_testdeps.retest.request import Retest
from eb_testdeps.retest.resume import changed_file, for_second_round, needs_second_round, resumed
from eb_testdeps.retest.runs import with_siblings
from eb_testdeps.run.first_record import stamp_of
from eb_testdeps.run.job import Console, Job, RunOptions
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import run_job
from eb_testdeps.shell.mentions import has_parallel_launcher
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.errors import InputError


def run_iterations(retests: Sequence[Retest], say: Callable[[str], None]) -> Record:
    """Run each version of a module's `multi_deps` into one folder. Returns the last record, red if any is."""
    for retest in retests:
        record = run_here(retest, say)
        if record.verdict == CANCELLED:
            break
    return with_siblings(record, retests[0].output / FILE_NAME) if retests[1:] else record


def run_here(retest: Retest, say: Callable[[str], None]) -> Record:
    """Run the tests, and return their record, which also lies in the output folder."""
    with output_folder(retest.output):
        _refuse_other_shard(retest)
        remember_run(retest.subject.root, retest.output)
        record = _run_round(retest, retest.earlier, say)
        if needs_second_round(record) and record.verdict != CANCELLED:
            say('some tests that had failed do not fail by themselves, so they run again behind the tests before them')
            record = _run_round(retest, for_second_round(record, retest.earlier), say)
    return record


def _run_round(retest: Retest, earlier: Record | None, say: Callable[[str], None]) -> Record:
    record = _run_once(retest, earlier, say)
    if record is not retest.unless_same and (failed := suspects(record, earlier)):
        say('the tests that have failed run again behind the earlier tests of their files, which they may need')
        record = with_needs_met(record, failed, earlier, partial(_try, retest))
        store(record, retest.output / FILE_NAME)
    return record


def _try(retest: Retest, choices: Mapping[str, Choice]) -> Record:
    """Run some tests of some groups in a fresh copy of the source, and store no record."""
    with scratch_for(retest) as scratch:
        job = _with_tmpdir(retest, requested_job(retest.subject.job(retest.first, scratch), retest.request))
        ledger = tempfile.mkdtemp(prefix='try-', dir=retest.output)
        job = replace(job, record=replace(job.record, ledger=ledger), settings=replace(job.settings, retries=0))
        console = Console(lambda text: None, Progress(sys.stderr, lambda text: None), lambda record: None)
        return run_job(job, console, RunOptions(Choice(select=()), rerun=choices))[0]


def _with_tmpdir(retest: Retest, job: Job) -> Job:
    if retest.tmpdir:
        return job.with_variables({'TMPDIR': retest.tmpdir})
    return job


def _refuse_other_shard(retest: Retest) -> None:
    """A shard that another run has displaced from its folder could not be merged."""
    try:
        other = read_record(retest.output / FILE_NAME)
    except InputError:
        return
    shard = retest.request.shard
    scope = Scope(shard=shard.number, of=shard.total) if shard else Scope()
    if other.scope and other.identity != replace(retest.first, scope=scope).identity:
        own = shard_folder(Path('FOLDER'), shard.number if shard else 1)
        reason = f'it holds shard {other.scope["shard"]}/{other.scope["of"]} of {other.module}'
        raise InputError(f'{retest.output}: {reason}; give each shard a folder of its own, as in --output {own}')


def _run_once(retest: Retest, earlier: Record | None, say: Callable[[str], None]) -> Record:
    """In a fresh copy of the source."""
    output = retest.output
    with scratch_for(retest) as scratch:
        job = requested_job(retest.subject.job(retest.first, scratch), retest.request)
        part = requested_part(job, retest.request, earlier)
        stamp = stamp_of(job)
        same = retest.unless_same
        if same and same.stamp == stamp and not changed_file(same, job.runtime.env):
            same.save(output / FILE_NAME)
            return same
        ledger = tempfile.mkdtemp(prefix='ledger-', dir=output)
        job = replace(job, record=replace(job.record, ledger=ledger, stamp=stamp, scope=part.scope))
        resume = partial(resumed, part.earlier) if part.earlier else None
        options = RunOptions(part.choice, resume, runs_all=retest.runs_all)
        console = Console(say, Progress(sys.stderr, say), lambda record: store(record, output / FILE_NAME))
        return run_job(_with_tmpdir(retest, job), console, options)[0]


@contextlib.contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Make the folder for a whole run's record, and keep other runs out of it meanwhile."""
    if holds_shards(folder):
        raise InputError(f'{folder}: it holds shards; choose another --output')
    with locked(folder):
        try:
            yield
        except OSError as error:
            if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT):  # a write names no file
                raise InputError(f'{folder}: {error.strerror}') from error
            raise


def scratch_for(retest: Retest) -> tempfile.TemporaryDirectory[str]:
    """A folder for the source. Other nodes do not see this one's temporary folder, so it may lie in the output."""
    place = retest.output if _may_use_other_nodes(retest.subject.settings) else None
    return tempfile.TemporaryDirectory(prefix='source-', dir=place)


def _may_use_other_nodes(settings: Settings) -> bool:
    if any(group.launcher for group in settings.groups):
        return True
    text = settings.shell_string or f'{settings.pretestopts} pytest'
    return has_parallel_launcher(text) or as_written(text).is_script
