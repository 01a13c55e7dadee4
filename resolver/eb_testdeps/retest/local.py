"""Run the tests of an installed module, or of a failed build, on this machine."""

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
from eb_testdeps.retest.lead_in import failures_to_recheck, recheck_with_lead_in
from eb_testdeps.retest.narrowing import requested_job, requested_part
from eb_testdeps.retest.request import Retest
from eb_testdeps.retest.resume import file_changed_since, for_second_round, needs_second_round, resume_from
from eb_testdeps.retest.runs import with_sibling_verdicts
from eb_testdeps.run.first_record import stamp_of
from eb_testdeps.run.job import Console, Job, RunOptions
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.step import run_job
from eb_testdeps.shell.mentions import has_parallel_launcher
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.errors import InputError


def run_iterations(retests: Sequence[Retest], say: Callable[[str], None]) -> Record:
    """Test each version of a module's `multi_deps`, with one output folder. Return the last record, red if any is."""
    for retest in retests:
        record = run_here(retest, say)
        if record.verdict == CANCELLED:
            break
    if len(retests) > 1:
        return with_sibling_verdicts(record, retests[0].output / FILE_NAME)
    return record


def run_here(retest: Retest, say: Callable[[str], None]) -> Record:
    """Run the tests, store their record in the output folder, and return it."""
    with output_folder(retest.output):
        _refuse_folder_of_other_shard(retest)
        remember_run(retest.subject.root, retest.output)
        record = _run_round(retest, retest.earlier, say)
        if needs_second_round(record) and record.verdict != CANCELLED:
            say('some tests that had failed do not fail by themselves, so they run again behind the tests before them')
            record = _run_round(retest, for_second_round(record, retest.earlier), say)
    return record


@contextlib.contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Create the folder for a run's record, and keep other runs out of it while the block runs."""
    if holds_shards(folder):
        raise InputError(f'{folder}: it holds shards; choose another --output')
    with locked(folder):
        try:
            yield
        except OSError as error:
            # The error of a write to a full disk names no file.
            if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(f'{folder}: {error.strerror}') from error
            raise


def scratch_folder(retest: Retest) -> tempfile.TemporaryDirectory[str]:
    """A temporary folder to unpack the source into.

    Other nodes cannot see this node's TMPDIR, so the folder lies in the output folder if the tests may use them.
    """
    parent = retest.output if _may_use_other_nodes(retest.subject.settings) else None
    return tempfile.TemporaryDirectory(prefix='source-', dir=parent)


def silent_console(progress: Progress) -> Console:
    """A console for running tests again on the side: it prints no message, and stores no record."""
    return Console(say=lambda text: None, progress=progress, save=lambda record: None)


def _run_round(retest: Retest, earlier: Record | None, say: Callable[[str], None]) -> Record:
    """Run the tests, and then check whether their failures are only due to the tests that were left out."""
    record = _run_tests(retest, earlier, say)
    if record is retest.reusable_record:
        return record
    failures = failures_to_recheck(record, earlier)
    if failures:
        say('the tests that have failed run again behind the earlier tests of their files, which they may need')
        record = recheck_with_lead_in(record, failures, earlier, run=partial(_rerun_silently, retest))
        store(record, retest.output / FILE_NAME)
    return record


def _run_tests(retest: Retest, earlier: Record | None, say: Callable[[str], None]) -> Record:
    """Run the requested tests in a fresh copy of the source, unless the reusable record still holds."""
    record_file = retest.output / FILE_NAME
    with scratch_folder(retest) as scratch:
        job = requested_job(retest.subject.job(retest.first_record, scratch), retest.request)
        part = requested_part(job, retest.request, earlier)
        stamp = stamp_of(job)
        reusable = retest.reusable_record
        if reusable and reusable.stamp == stamp and not file_changed_since(reusable, job.runtime.env):
            reusable.save(record_file)
            return reusable

        ledger = tempfile.mkdtemp(prefix='ledger-', dir=retest.output)
        job = replace(job, record=replace(job.record, ledger=ledger, stamp=stamp, scope=part.scope))
        resume = None
        if part.earlier:
            resume = partial(resume_from, part.earlier)
        options = RunOptions(choice=part.choice, resume=resume, runs_all=retest.runs_all)
        console = Console(say=say, progress=Progress(sys.stderr, say), save=lambda record: store(record, record_file))
        record, _ = run_job(_with_tmpdir(job, retest.tmpdir), console, options)
        return record


def _rerun_silently(retest: Retest, choices: Mapping[str, Choice]) -> Record:
    """Run the chosen tests of each group in a fresh copy of the source, without retries, and store no record."""
    with scratch_folder(retest) as scratch:
        job = requested_job(retest.subject.job(retest.first_record, scratch), retest.request)
        ledger = tempfile.mkdtemp(prefix='try-', dir=retest.output)
        job = replace(job, record=replace(job.record, ledger=ledger), settings=replace(job.settings, retries=0))
        console = silent_console(Progress(sys.stderr, lambda text: None))
        options = RunOptions(choice=Choice(select=()), rerun=choices)
        record, _ = run_job(_with_tmpdir(job, retest.tmpdir), console, options)
        return record


def _with_tmpdir(job: Job, tmpdir: str | None) -> Job:
    if tmpdir:
        return job.with_variables({'TMPDIR': tmpdir})
    return job


def _refuse_folder_of_other_shard(retest: Retest) -> None:
    """Raise InputError if this run would displace a shard's record, which could then no longer be merged."""
    try:
        existing = read_record(retest.output / FILE_NAME)
    except InputError:
        return
    if not existing.scope:
        return
    shard = retest.request.shard
    scope = Scope()
    if shard:
        scope = Scope(shard=shard.number, of=shard.total)
    if existing.identity != replace(retest.first_record, scope=scope).identity:
        example = shard_folder(Path('FOLDER'), scope.get('shard', 1))
        reason = f'it holds shard {existing.scope["shard"]}/{existing.scope["of"]} of {existing.module}'
        raise InputError(f'{retest.output}: {reason}; give each shard a folder of its own, as in --output {example}')


def _may_use_other_nodes(settings: Settings) -> bool:
    if any(group.launcher for group in settings.groups):
        return True
    command = settings.shell_string or f'{settings.pretestopts} pytest'
    return has_parallel_launcher(command) or as_written(command).is_script
