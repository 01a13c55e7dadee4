"""Submit a Slurm job array, and ask Slurm what has become of its tasks."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, Trait, with_trait
from eb_testdeps.record.model import Record
from eb_testdeps.record.store import shard_folder
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text, tail, write_atomically
from eb_testdeps.support.processes import run_briefly

#: This file in a shard's folder holds the job's id, and the last state that we have seen.
_JOB_FILE = 'slurm-job.json'
_COMMAND_TIMEOUT = 120
#: The pause between two polls grows from the minimum to the maximum.
_MIN_POLL_SECONDS = 2.0
_MAX_POLL_SECONDS = 30.0
#: We give up after this many polls in a row without an answer.
_MAX_UNANSWERED_POLLS = 40

#: The state that we give to a job that Slurm has forgotten.
_UNKNOWN = 'UNKNOWN'
#: A job in any other state may still run, as a held one does. Slurm keeps adding such states, so they are not listed.
_FINAL_STATES = (
    'BOOT_FAIL',
    'CANCELLED',
    'COMPLETED',
    'DEADLINE',
    'FAILED',
    'NODE_FAIL',
    'OUT_OF_MEMORY',
    'PREEMPTED',
    'TIMEOUT',
    _UNKNOWN,
)
#: In these states the job has exited by itself, so the shard's record has the reason.
_EXITED_STATES = ('COMPLETED', 'FAILED')

#: A job needs these variables to find EasyBuild, eb-testdeps, the configuration of both, and the modules.
_EXPORTED_VARIABLES = re.compile(
    r'(EASYBUILD|EB_TESTDEPS|XDG_CONFIG)_\w+|EB_PYTHON|EB_SCRIPT_PATH|PATH|PYTHONPATH|EBPYTHONPREFIXES|LD_LIBRARY_PATH'
    r'|MODULEPATH|MODULESHOME|MODULES_CMD|LMOD_(CMD|DIR|PKG|RC|PACKAGE_PATH|CONFIG_DIR)'
    r'|LOADEDMODULES|_LMFILES_|_ModuleTable\w+|__LMOD_\w+|__MODULES_\w+'  # to purge the caller's modules from the paths
    r'|EPREFIX|EESSI_\w+',  # EESSI's Python and its hooks for EasyBuild need these
    re.A,
)
#: A user's defaults for squeue and sacct, such as SQUEUE_PARTITION or SLURM_CLUSTERS, could hide the job.
_QUERY_DEFAULT_PREFIXES = ('SQUEUE_', 'SACCT_', 'SLURM_CLUSTERS')


class JobArray(NamedTuple):
    id: str
    #: Empty for the default cluster.
    cluster: str


@dataclass(frozen=True)
class ShardJob:
    """The task of a job array that runs one shard."""

    #: As in 4711_3.
    id: str
    state: str
    #: Empty for the default cluster.
    cluster: str = ''
    #: False if Slurm has not answered, so that `state` is the last one that we saw.
    is_current: bool = True

    @property
    def array(self) -> JobArray:
        return JobArray(self.id.partition('_')[0], self.cluster)

    @property
    def is_active(self) -> bool:
        """Whether the job is queued, held or running."""
        return self.state not in _FINAL_STATES


def write_script(command: str, output: Path, env: Mapping[str, str]) -> Path:
    """Write a batch script that runs a shell command.

    The script sets the variables that we need, since a site may export none to its jobs. Such a job starts with the
    modules of a login. It purges those first, because the module tool then forgets them for the caller's.
    """
    callers_modules = shlex.quote(env.get('LOADEDMODULES', ''))
    lines = [
        '#!/bin/bash',
        f'if [[ $LOADEDMODULES && $LOADEDMODULES != {callers_modules} ]]; then',
        '    eval "$("${LMOD_CMD:-$MODULES_CMD}" bash purge 2>/dev/null)"',
        'fi',
    ]
    for name, value in env.items():
        if _EXPORTED_VARIABLES.fullmatch(name):
            lines.append(f'export {name}={shlex.quote(value)}')
    lines.append('export SLURM_EXPORT_ENV=ALL')  # so that a launcher hands the tests' environment to its ranks
    lines.append(f'exec {command}\n')

    script = output / 'shard.sh'
    script.touch()
    script.chmod(0o700)  # EasyBuild's variables may hold a password
    script.write_bytes(os.fsencode('\n'.join(lines)))
    return script


def submit(script: Path, output: Path, numbers: Sequence[int], name: str, options: Sequence[str]) -> str:
    """Submit a job array that runs the script once for each shard number, and return the array's job id."""
    log_pattern = str(output).replace('%', '%%') + '/shard-%a/slurm.out'
    argv = [
        'sbatch',
        '--parsable',
        f'--array={_format_task_ranges(numbers)}',
        f'--job-name=test-{name}',
        f'--output={log_pattern}',
        '--no-requeue',
        *options,  # the site's options come last, and so win
        str(script),
    ]
    sbatch = run_briefly(argv, os.environ, _COMMAND_TIMEOUT)
    match = re.search(r'^(\d+)(?:;(\S+))?', sbatch.output, re.M)
    if sbatch.status != 0 or match is None:
        reason = ' '.join(sbatch.errors.split()) or sbatch.failure(_COMMAND_TIMEOUT)
        raise InputError(f'Slurm did not take the job: {reason}')

    array_id, cluster = match.groups(default='')
    for number in numbers:
        _save_job(shard_folder(output, number), ShardJob(f'{array_id}_{number}', 'PENDING', cluster))
    return array_id


def max_array_size(sbatch_options: Sequence[str]) -> int | None:
    """How many tasks, counted from 1, an array may have on the cluster that the options select. None if unknown."""
    cluster_options = [option for option in sbatch_options if option.startswith('--clusters=')]
    config = run_briefly(['scontrol', *cluster_options, 'show', 'config'], os.environ, _COMMAND_TIMEOUT).output
    limits = []
    for size in re.findall(r'^MaxArraySize\s*= (\d+)', config, re.M):
        limits.append(int(size) - 1)  # MaxArraySize counts the index 0, which we do not use
    for size in re.findall(r'\bmax_array_tasks=(\d+)', config):
        limits.append(int(size))
    return min((limit for limit in limits if limit > 0), default=None)


def jobs_of(folders: Sequence[Path], ask_again: bool = False) -> dict[Path, ShardJob]:
    """The job of each shard folder that has been submitted, with its present state.

    Each new state is saved in the shard's folder, since Slurm may not keep it. With `ask_again`, Slurm is also asked
    about the jobs that have ended, because a job can be requeued.
    """
    jobs = {}
    for folder in folders:
        job = _load_job(folder)
        if job is not None:
            jobs[folder] = job

    to_update = {folder: job for folder, job in jobs.items() if job.is_active or ask_again}
    arrays = {job.array for job in to_update.values()}
    states_by_array = {array: _query_task_states(array) for array in arrays}
    for folder, job in to_update.items():
        states = states_by_array[job.array]
        if states is None:
            jobs[folder] = replace(job, is_current=False)
            continue
        state_if_forgotten = _UNKNOWN if job.is_active else job.state
        state = states.get(job.id, state_if_forgotten)
        if state != job.state:
            jobs[folder] = replace(job, state=state)
            _save_job(folder, jobs[folder])
    return jobs


def refuse_while_active(run: Path) -> None:
    """Raise InputError if a job of the run in this folder is queued, held or running."""
    for job in jobs_of(sorted(run.glob('shard-*')), ask_again=True).values():
        if job.is_active:
            raise InputError(f'{run}: job {job.id} has not ended')


def follow(folders: Sequence[Path], say: Callable[[str], None]) -> None:
    """Wait until no shard is queued or running, and print the tasks' states whenever they change."""
    previous_status = ''
    pause = _MIN_POLL_SECONDS
    unanswered_polls = 0
    while True:
        jobs = jobs_of(folders).values()
        if all(job.is_current for job in jobs):
            unanswered_polls = 0
            states = Counter(job.state for job in jobs)
            status = ', '.join(f'{number} {state}' for state, number in sorted(states.items()))
        else:
            unanswered_polls += 1
            status = 'Slurm does not answer'
        if unanswered_polls >= _MAX_UNANSWERED_POLLS:
            raise InputError(f'{status}; the tasks may go on, and write their records to the output folder')
        if status != previous_status:
            say(f'tasks of the job array: {status}')
        if not any(job.is_active for job in jobs):
            return
        time.sleep(pause)
        previous_status = status
        pause = min(pause * 1.1, _MAX_POLL_SECONDS)


def with_slurm_state(record: Record, file: Path) -> Record:
    """If a shard was cut short under Slurm, let its record name the job's state as the cause.

    The shard itself only knows that a signal came. `file` is where the record lies.
    """
    cut_short = with_trait(record.findings, Trait.CUT_SHORT)
    if not cut_short:
        return record
    folder = file.parent
    job = jobs_of([folder]).get(folder)
    if job is None or (job.state in _EXITED_STATES and record.finished):
        return record
    cause = _job_finding(job, folder, has_started_tests=bool(record.runs))
    remaining = [finding for finding in record.findings if finding not in cut_short]
    return with_verdict(replace(record, findings=(cause, *remaining)))


def _job_finding(job: ShardJob, folder: Path, has_started_tests: bool) -> Finding:
    log = tail(folder / 'slurm.out')
    # Slurm logs why it ends a job, as in "*** JOB 7 ON n1 CANCELLED AT ... DUE TO TIME LIMIT ***".
    evidence = re.findall(r'\*\*\* (JOB .*?) \*\*\*', log)[-1:]
    if not evidence and not has_started_tests:
        evidence = [f'| {line}' for line in log.splitlines()[-3:]]

    fix = f'run `eb-testdeps test` again, with --resume {folder.parent}'
    if job.is_active:
        message = f"Slurm's job {job.id} is {job.state}"
        fix = 'wait for it'
    elif job.state == _UNKNOWN:
        message = f'Slurm no longer knows job {job.id}'
    else:
        message = f"Slurm's job {job.id} ended as {job.state}"
    code = Code.CANCELLED if job.state == 'CANCELLED' else Code.SCHEDULER
    return Finding(code, ERROR, message, evidence=tuple(evidence), fix=fix)


def _save_job(folder: Path, job: ShardJob) -> None:
    with contextlib.suppress(OSError):
        write_atomically(folder / _JOB_FILE, json.dumps({'job': job.id, 'state': job.state, 'cluster': job.cluster}))


def _load_job(folder: Path) -> ShardJob | None:
    """The job that is saved in a shard's folder; None if the file is missing or damaged."""
    with contextlib.suppress(InputError, ValueError, KeyError, TypeError):
        data = json.loads(read_text(folder / _JOB_FILE))
        if re.fullmatch(r'\d+_\d+', data['job']):
            return ShardJob(data['job'], str(data['state']), str(data.get('cluster', '')))
    return None


def _query_task_states(array: JobArray) -> dict[str, str] | None:
    """The state of each task, by its job id; None if Slurm does not answer.

    Both commands are needed: squeue soon forgets a job, and sacct works only with accounting.
    """
    job_options = [f'--jobs={array.id}']
    if array.cluster:
        job_options.append(f'--clusters={array.cluster}')
    squeue_argv = ['squeue', '--noheader', '--array', '--all', '--states=all', '--format=%i|%T', *job_options]
    sacct_argv = ['sacct', '--noheader', '--allocations', '--parsable2', '--format=JobID,State', *job_options]
    env = {name: value for name, value in os.environ.items() if not name.startswith(_QUERY_DEFAULT_PREFIXES)}
    squeue = run_briefly(squeue_argv, env, _COMMAND_TIMEOUT)
    sacct = run_briefly(sacct_argv, env, _COMMAND_TIMEOUT)
    if squeue.status != 0 and 'Invalid job id' not in squeue.errors:
        return None

    states = {}
    rows = f'{sacct.output}\n{squeue.output}'  # squeue's rows come last, and so win
    for array_id, tasks, state in re.findall(r'^(\d+)_(\d+|\[.*?\])\|(\w+)', rows, re.M):
        for number in _parse_task_ranges(tasks):
            states[f'{array_id}_{number}'] = state
    return states


def _format_task_ranges(numbers: Sequence[int]) -> str:
    """Write task numbers as in 1-3,7, which keeps the --array option of a large array short."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and number == ranges[-1][-1] + 1:
            ranges[-1].append(number)
        else:
            ranges.append([number])

    parts = []
    for consecutive in ranges:
        if len(consecutive) == 1:
            parts.append(str(consecutive[0]))
        else:
            parts.append(f'{consecutive[0]}-{consecutive[-1]}')
    return ','.join(parts)


def _parse_task_ranges(tasks: str) -> Iterator[int]:
    """The task numbers in a job id. Slurm lists the tasks that have not started together, as in [1-3,7,10-20:5%2]."""
    without_throttle = tasks.partition('%')[0]
    for first, last, step in re.findall(r'(\d+)(?:-(\d+))?(?::([1-9]\d*))?', without_throttle):
        yield from range(int(first), int(last or first) + 1, int(step or 1))
