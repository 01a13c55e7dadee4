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
from dataclasses import replace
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
FOLLOW_SECONDS = 2, 30
MAX_SILENCES = 40
_ACTIVE = (
    'PENDING',
    'RUNNING',
    'CONFIGURING',
    'COMPLETING',
    'SUSPENDED',
    'REQUEUED',
    'RESIZING',
    'STOPPED',
    'SIGNALING',
)
#: With these states, the shard's own record has the reason.
_OWN_ENDS = ('COMPLETED', 'FAILED')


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
        _remember(shard_folder(output, number), f'{job[0]}_{number}', 'PENDING')
    return job[0]


def _remember(folder: Path, job: str, state: str) -> None:
    with contextlib.suppress(OSError):
        write_atomically(folder / JOB_FILE, json.dumps({'job': job, 'state': state}))


def _recalled(folder: Path) -> tuple[str, str] | None:
    with contextlib.suppress(InputError, ValueError, KeyError, TypeError):
        data = json.loads(read_text(folder / JOB_FILE))
        if re.fullmatch(r'\d+_\d+', data['job']):
            return data['job'], str(data['state'])
    return None


def _ask(array: str) -> dict[str, str] | None:
    """The state of each task; None if Slurm does not answer. squeue forgets a job soon, and sacct needs accounting."""
    queue = run_briefly(
        ['squeue', '--noheader', '--array', '--states=all', '--format=%i|%T', f'--jobs={array}'],
        os.environ,
        TOOL_TIMEOUT,
    )
    books = run_briefly(
        ['sacct', '--noheader', '--allocations', '--parsable2', '--format=JobID,State', f'--jobs={array}'],
        os.environ,
        TOOL_TIMEOUT,
    )
    if queue.status != 0 and 'Invalid job id' not in queue.errors:
        return None
    return dict(re.findall(r'^(\d+_\d+)\|(\w+)', f'{books.output}\n{queue.output}', re.M))


def states(folders: Sequence[Path], on_silence: Callable[[], None] = lambda: None) -> dict[Path, tuple[str, str]]:
    """The job and state of each shard that Slurm has run. A final state is kept, since Slurm may not keep it."""
    known = {folder: recalled for folder in folders if (recalled := _recalled(folder))}
    arrays = {job.partition('_')[0] for job, state in known.values() if state in _ACTIVE}
    answers = {array: _ask(array) for array in arrays}
    if None in answers.values():
        on_silence()
    for folder, (job, state) in known.items():
        answer = answers.get(job.partition('_')[0])
        if state in _ACTIVE and answer is not None:
            known[folder] = job, answer.get(job, 'UNKNOWN')
            if known[folder][1] != state:
                _remember(folder, *known[folder])
    return known


def is_active(state: str) -> bool:
    return state.startswith(_ACTIVE)


def follow(folders: Sequence[Path], say: Callable[[str], None]) -> None:
    """Wait until no shard is queued or running."""
    last, pause = '', float(FOLLOW_SECONDS[0])
    silences: list[None] = []
    while True:
        before = len(silences)
        counted = Counter(state for _, state in states(folders, lambda: silences.append(None)).values())
        line = ', '.join(f'{number} {state}' for state, number in sorted(counted.items()))
        if len(silences) == before:
            silences.clear()
        elif len(silences) < MAX_SILENCES:
            line = 'Slurm does not answer'
        else:
            raise InputError('Slurm does not answer; the shards may go on, and `eb-testdeps report` shows them')
        if line != last:
            say(f'shards: {line}')
        if not any(map(is_active, counted)):
            return
        time.sleep(pause)
        last, pause = line, min(pause * 1.1, FOLLOW_SECONDS[1])


def with_slurm_state(record: Record, file: Path) -> Record:
    """Where Slurm ended a shard, its word takes the place of ours, which is only that a signal came."""
    cut_short = with_trait(record.findings, Trait.CUT_SHORT)
    known = states([file.parent]) if cut_short else {}
    if not known:
        return record
    job, state = known[file.parent]
    output = tail(file.parent / 'slurm.out')
    said = re.findall(r'\*\*\* (JOB .*?) \*\*\*', output)[-1:]
    if state in _OWN_ENDS and record.finished:
        return record
    verb = 'is' if is_active(state) else 'ended as'
    message = f'Slurm no longer knows job {job}' if state == 'UNKNOWN' else f"Slurm's job {job} {verb} {state}"
    evidence = said or ([] if record.runs else [f'| {line}' for line in output.splitlines()[-3:]])
    fix = 'wait for it' if is_active(state) else f'run `eb-testdeps test` again, with --resume {file.parent.parent}'
    finding = Finding(
        Code.CANCELLED if state == 'CANCELLED' else Code.SCHEDULER, ERROR, message, evidence=tuple(evidence), fix=fix
    )
    return judge(replace(record, findings=(finding, *(f for f in record.findings if f not in cut_short))))
