"""Shards as a Slurm job array, and what Slurm says became of each."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.files import read_text, tail, write_atomically
from eb_testdeps.findings import ERROR, Code, Finding, Trait, with_trait
from eb_testdeps.ledger.verdict import judge
from eb_testdeps.processes import run_briefly
from eb_testdeps.record.model import Record
from eb_testdeps.record.store import shard_folder

#: In a shard's folder: its job, and the last state that we have seen it in.
JOB_FILE = 'slurm-job.json'
TOOL_TIMEOUT = 120
#: The pause between two questions grows from the first to the second.
FOLLOW_SECONDS = 2, 30
#: How many questions in a row Slurm may leave unanswered.
MAX_SILENCES = 40
_ACTIVE = tuple('PENDING RUNNING CONFIGURING COMPLETING SUSPENDED REQUEUED RESIZING STOPPED SIGNALING'.split())
#: Our word for a job that Slurm has forgotten.
_UNKNOWN = 'UNKNOWN'
#: With these states, the shard's own record has the reason.
_OWN_ENDS = ('COMPLETED', 'FAILED')


@dataclass(frozen=True)
class ShardJob:
    """The task of a job array that runs one shard."""

    #: As in 4711_3.
    id: str
    state: str
    #: False if Slurm has not answered, so that the state is the last one that we saw.
    is_current: bool = True

    @property
    def array(self) -> str:
        """The id of its array."""
        return self.id.partition('_')[0]

    @property
    def is_active(self) -> bool:
        """Whether it is queued or running."""
        return self.state.startswith(_ACTIVE)


def submit(
    command: Sequence[str], output: Path, numbers: Sequence[int], total: int, name: str, options: Sequence[str]
) -> str:
    """Start `command --shard I/N --output OUTPUT/shard-I` for each number, and return the array's job id."""
    shard = f'--shard "$SLURM_ARRAY_TASK_ID/{total}" --output {shlex.quote(str(output))}/shard-"$SLURM_ARRAY_TASK_ID"'
    script = output / 'shard.sh'
    write_atomically(script, os.fsencode(f'#!/bin/bash\nexec {shlex.join(command)} {shard}\n'))
    log = str(output).replace('%', '%%') + '/shard-%a/slurm.out'
    # The site's options come last, and so win. No task of an array depends on another.
    ours = [f'--array={",".join(map(str, numbers))}', f'--job-name=test-{name}', f'--output={log}', '--no-requeue']
    finished = run_briefly(['sbatch', '--parsable', *ours, *options, str(script)], os.environ, TOOL_TIMEOUT)
    job = re.search(r'^\d+', finished.output, re.M)
    if finished.status != 0 or job is None:
        said = ' '.join(finished.errors.split())
        raise InputError(f'Slurm did not take the job: {said or finished.failure(TOOL_TIMEOUT)}')
    for number in numbers:
        _remember(shard_folder(output, number), ShardJob(f'{job[0]}_{number}', 'PENDING'))
    return job[0]


def jobs_of(folders: Sequence[Path]) -> dict[Path, ShardJob]:
    """The job of each shard that Slurm has run. A final state is kept in its folder, since Slurm may not keep it."""
    jobs = {folder: job for folder in folders if (job := _recalled(folder))}
    active = {folder: job for folder, job in jobs.items() if job.is_active}
    answers = {array: _ask(array) for array in {job.array for job in active.values()}}
    for folder, job in active.items():
        states = answers[job.array]
        if states is None:
            jobs[folder] = replace(job, is_current=False)
        elif states.get(job.id) != job.state:
            jobs[folder] = ShardJob(job.id, states.get(job.id, _UNKNOWN))
            _remember(folder, jobs[folder])
    return jobs


def follow(folders: Sequence[Path], say: Callable[[str], None]) -> None:
    """Wait until no shard is queued or running."""
    last, pause, silences = '', float(FOLLOW_SECONDS[0]), 0
    while True:
        jobs = jobs_of(folders).values()
        if all(job.is_current for job in jobs):
            counted = Counter(job.state for job in jobs)
            silences, line = 0, ', '.join(f'{number} {state}' for state, number in sorted(counted.items()))
        else:
            silences, line = silences + 1, 'Slurm does not answer'
        if silences >= MAX_SILENCES:
            raise InputError(f'{line}; the shards may go on, and `eb-testdeps report` shows them')
        if line != last:
            say(f'shards: {line}')
        if not any(job.is_active for job in jobs):
            return
        time.sleep(pause)
        last, pause = line, min(pause * 1.1, FOLLOW_SECONDS[1])


def with_slurm_state(record: Record, file: Path) -> Record:
    """The record in that file; where Slurm has ended its shard, with Slurm's word in place of "a signal came"."""
    cut_short = with_trait(record.findings, Trait.CUT_SHORT)
    job = jobs_of([file.parent]).get(file.parent) if cut_short else None
    if job is None or job.state in _OWN_ENDS and record.finished:
        return record
    output = tail(file.parent / 'slurm.out')
    evidence = re.findall(r'\*\*\* (JOB .*?) \*\*\*', output)[-1:]
    if not evidence and not record.runs:
        evidence = [f'| {line}' for line in output.splitlines()[-3:]]
    fix = f'run `eb-testdeps test` again, with --resume {file.parent.parent}'
    if job.is_active:
        message, fix = f"Slurm's job {job.id} is {job.state}", 'wait for it'
    elif job.state == _UNKNOWN:
        message = f'Slurm no longer knows job {job.id}'
    else:
        message = f"Slurm's job {job.id} ended as {job.state}"
    code = Code.CANCELLED if job.state == 'CANCELLED' else Code.SCHEDULER
    others = [finding for finding in record.findings if finding not in cut_short]
    return judge(replace(record, findings=(Finding(code, ERROR, message, evidence=tuple(evidence), fix=fix), *others)))


def _remember(folder: Path, job: ShardJob) -> None:
    with contextlib.suppress(OSError):
        write_atomically(folder / JOB_FILE, json.dumps({'job': job.id, 'state': job.state}))


def _recalled(folder: Path) -> ShardJob | None:
    with contextlib.suppress(InputError, ValueError, KeyError, TypeError):
        data = json.loads(read_text(folder / JOB_FILE))
        if re.fullmatch(r'\d+_\d+', data['job']):
            return ShardJob(data['job'], str(data['state']))
    return None


def _ask(array: str) -> dict[str, str] | None:
    """The state of each task; None if Slurm does not answer. squeue forgets a job soon, and sacct needs accounting."""
    squeue = ['squeue', '--noheader', '--array', '--states=all', '--format=%i|%T', f'--jobs={array}']
    sacct = ['sacct', '--noheader', '--allocations', '--parsable2', '--format=JobID,State', f'--jobs={array}']
    queue, books = (run_briefly(argv, os.environ, TOOL_TIMEOUT) for argv in (squeue, sacct))
    if queue.status != 0 and 'Invalid job id' not in queue.errors:
        return None
    return dict(re.findall(r'^(\d+_\d+)\|(\w+)', f'{books.output}\n{queue.output}', re.M))
