"""Shards as a Slurm job array, and what Slurm says became of each."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, Trait, with_trait
from eb_testdeps.record.model import Record
from eb_testdeps.record.store import shard_folder
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text, tail, write_atomically
from eb_testdeps.support.processes import run_briefly

#: In a shard's folder: its job, and the last state that we have seen it in.
JOB_FILE = 'slurm-job.json'
TOOL_TIMEOUT = 120
#: The pause between two questions grows from the first to the second.
FOLLOW_SECONDS = 2, 30
#: How many questions in a row Slurm may leave unanswered.
MAX_SILENCES = 40
#: Our word for a job that Slurm has forgotten.
_UNKNOWN = 'UNKNOWN'
#: Any other state is that of a job which may still run, such as one that is held. Slurm keeps adding those.
_ENDS = (*'BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT'.split(), _UNKNOWN)
#: The variables that find EasyBuild, us, the configuration of both, and the modules.
_NEEDED = re.compile(
    r'(EASYBUILD|EB_TESTDEPS|XDG_CONFIG)_\w+|EB_PYTHON|EB_SCRIPT_PATH|PATH|PYTHONPATH|EBPYTHONPREFIXES|LD_LIBRARY_PATH'
    r'|MODULEPATH|MODULESHOME|MODULES_CMD|LMOD_(CMD|DIR|PKG|RC|PACKAGE_PATH|CONFIG_DIR)',
    re.A,
)
#: With these states, the shard's own record has the reason.
_OWN_ENDS = ('COMPLETED', 'FAILED')


@dataclass(frozen=True)
class ShardJob:
    """The task of a job array that runs one shard."""

    #: As in 4711_3.
    id: str
    state: str
    #: Where it runs, if that is not the default cluster.
    cluster: str = ''
    #: False if Slurm has not answered, so that the state is the last one that we saw.
    is_current: bool = True

    @property
    def array(self) -> tuple[str, str]:
        """The id of its array, and its cluster."""
        return self.id.partition('_')[0], self.cluster

    @property
    def is_active(self) -> bool:
        """Whether it is queued, held or running."""
        return self.state not in _ENDS


def submit(script: Path, output: Path, numbers: Sequence[int], name: str, options: Sequence[str]) -> str:
    """Start a script once for each shard's number, and return the array's job id."""
    log = str(output).replace('%', '%%') + '/shard-%a/slurm.out'
    # The site's options come last, and so win. No task of an array depends on another.
    ours = [f'--array={_as_ranges(numbers)}', f'--job-name=test-{name}', f'--output={log}', '--no-requeue']
    finished = run_briefly(['sbatch', '--parsable', *ours, *options, str(script)], os.environ, TOOL_TIMEOUT)
    job = re.search(r'^(\d+)(?:;(\S+))?', finished.output, re.M)
    if finished.status != 0 or job is None:
        said = ' '.join(finished.errors.split())
        raise InputError(f'Slurm did not take the job: {said or finished.failure(TOOL_TIMEOUT)}')
    for number in numbers:
        _remember(shard_folder(output, number), ShardJob(f'{job[1]}_{number}', 'PENDING', cluster=job[2] or ''))
    return job[1]


def _as_ranges(numbers: Sequence[int]) -> str:
    """As in 1-3,7, which keeps a large array's option short."""
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    stretches = ([number for _, number in run] for _, run in runs)
    return ','.join(f'{each[0]}-{each[-1]}' if each[1:] else str(each[0]) for each in stretches)


def largest_array(options: Sequence[str]) -> int | None:
    """How many tasks, counted from 1, an array may have that sbatch gets with these options. None if unknown."""
    clusters = [option for option in options if option.startswith('--clusters=')]
    settings = run_briefly(['scontrol', *clusters, 'show', 'config'], os.environ, TOOL_TIMEOUT).output
    limits = [int(size) - 1 for size in re.findall(r'^MaxArraySize\s*= (\d+)', settings, re.M)]
    limits += map(int, re.findall(r'\bmax_array_tasks=(\d+)', settings))
    return min((limit for limit in limits if limit > 0), default=None)


def refuse_while_active(run: Path) -> None:
    """Raise InputError if a job of that run is queued, held or running."""
    for job in jobs_of(sorted(run.glob('shard-*')), ask_again=True).values():
        if job.is_active:
            raise InputError(f'{run}: job {job.id} has not ended')


def write_script(command: str, output: Path, env: Mapping[str, str]) -> Path:
    """The script for a shell command. It sets the variables that we need, since a site may export none to jobs."""
    lines = ['#!/bin/bash']
    lines += [f'export {name}={shlex.quote(value)}' for name, value in env.items() if _NEEDED.fullmatch(name)]
    lines.append('export SLURM_EXPORT_ENV=ALL')  # so that a launcher hands the tests' environment to its ranks
    lines.append(f'exec {command}\n')
    script = output / 'shard.sh'
    script.touch()
    script.chmod(0o700)  # EasyBuild's variables may hold a password
    script.write_bytes(os.fsencode('\n'.join(lines)))
    return script


def jobs_of(folders: Sequence[Path], ask_again: bool = False) -> dict[Path, ShardJob]:
    """The job of each shard that Slurm has run. An end is kept in the shard's folder, since Slurm may not keep it.

    With `ask_again`, Slurm is asked even about those that have ended, because a job can be requeued.
    """
    jobs = {folder: job for folder in folders if (job := _recalled(folder))}
    asked = {folder: job for folder, job in jobs.items() if job.is_active or ask_again}
    answers = {array: _ask(*array) for array in {job.array for job in asked.values()}}
    for folder, job in asked.items():
        states = answers[job.array]
        if states is None:
            jobs[folder] = replace(job, is_current=False)
            continue
        state = states.get(job.id, _UNKNOWN if job.is_active else job.state)
        if state != job.state:
            jobs[folder] = replace(job, state=state)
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
            raise InputError(f'{line}; the tasks may go on, and write their records to the output folder')
        if line != last:
            say(f'tasks of the job array: {line}')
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
    return with_verdict(
        replace(record, findings=(Finding(code, ERROR, message, evidence=tuple(evidence), fix=fix), *others))
    )


def _remember(folder: Path, job: ShardJob) -> None:
    with contextlib.suppress(OSError):
        write_atomically(folder / JOB_FILE, json.dumps({'job': job.id, 'state': job.state, 'cluster': job.cluster}))


def _recalled(folder: Path) -> ShardJob | None:
    with contextlib.suppress(InputError, ValueError, KeyError, TypeError):
        data = json.loads(read_text(folder / JOB_FILE))
        if re.fullmatch(r'\d+_\d+', data['job']):
            return ShardJob(data['job'], str(data['state']), str(data.get('cluster', '')))
    return None


def _ask(array: str, cluster: str) -> dict[str, str] | None:
    """The state of each task; None if Slurm does not answer. squeue forgets a job soon, and sacct needs accounting."""
    which = [f'--jobs={array}', f'--clusters={cluster}'] if cluster else [f'--jobs={array}']
    squeue = ['squeue', '--noheader', '--array', '--all', '--states=all', '--format=%i|%T', *which]
    sacct = ['sacct', '--noheader', '--allocations', '--parsable2', '--format=JobID,State', *which]
    # A user's own defaults, such as SQUEUE_PARTITION or SLURM_CLUSTERS, could hide the job.
    defaults = ('SQUEUE_', 'SACCT_', 'SLURM_CLUSTERS')
    env = {name: value for name, value in os.environ.items() if not name.startswith(defaults)}
    queue, books = (run_briefly(argv, env, TOOL_TIMEOUT) for argv in (squeue, sacct))
    if queue.status != 0 and 'Invalid job id' not in queue.errors:
        return None
    rows = re.findall(r'^(\d+)_(\d+|\[.*?\])\|(\w+)', f'{books.output}\n{queue.output}', re.M)
    return {f'{job}_{number}': state for job, tasks, state in rows for number in _numbers_in(tasks)}


def _numbers_in(tasks: str) -> Iterator[int]:
    """Tasks that have not started stand together, as in [1-3,7,10-20:5%2]."""
    for first, last, step in re.findall(r'(\d+)(?:-(\d+))?(?::([1-9]\d*))?', tasks.partition('%')[0]):
        yield from range(int(first), int(last or first) + 1, int(step or 1))
