"""Run a package's tests as the shards of a Slurm job array."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.record.model import FILE_NAME, INCOMPLETE, UNSETTLED, Record
from eb_testdeps.record.store import shard_folder, shard_records
from eb_testdeps.retest import slurm
from eb_testdeps.retest.later_runs import remember_run
from eb_testdeps.retest.request import Retest
from eb_testdeps.retest.resume import unresumable_error
from eb_testdeps.retest.runs import open_run
from eb_testdeps.support.errors import InputError, errors_prefixed_with
from eb_testdeps.support.files import read_text, write_atomically
from eb_testdeps.support.shapes import ListOf, MapOf, check_shape
from eb_testdeps.support.text import joined

#: A copy of the record that the split was balanced by, so that a resumed shard gets the same split.
_DURATIONS_FILE = 'durations.json'
#: The options that went to sbatch, so that a resumed shard gets the same kind of node.
_SBATCH_OPTIONS_FILE = 'sbatch-options.json'


@dataclass(frozen=True)
class Submission:
    """The options of `eb-testdeps test --slurm` that say how to submit the job array."""

    #: None means one shard; or, for a run that is resumed in place, as many as it had.
    shards: int | None
    #: The arguments for sbatch, by the name of our option that gave them.
    sbatch_options: Mapping[str, Sequence[str]]
    #: Options as `eb` takes them.
    easybuild_options: Sequence[str]
    #: The caller's environment.
    env: Mapping[str, str]

    @property
    def sbatch_arguments(self) -> list[str]:
        """Those of --sbatch come last, so that they win."""
        arguments: list[str] = []
        for name, words in self.sbatch_options.items():
            if name != 'sbatch':
                arguments.extend(words)
        return [*arguments, *self.sbatch_options.get('sbatch', ())]

    def save_sbatch_options(self, run: Path) -> None:
        write_atomically(run / _SBATCH_OPTIONS_FILE, json.dumps(self.sbatch_options))

    def with_saved_sbatch_options(self, run: Path) -> Submission:
        """Add the sbatch options that are saved in a run's folder, unless they are given anew."""
        file = run / _SBATCH_OPTIONS_FILE
        if not file.is_file():
            return self
        try:
            saved = json.loads(read_text(file))
        except ValueError as error:
            raise InputError(f'{file}: it is not JSON; remove it, and give the options for sbatch again') from error
        with errors_prefixed_with(str(file)):
            check_shape(saved, MapOf(ListOf(str)), 'it')
        return replace(self, sbatch_options={**saved, **self.sbatch_options})

    def shell_command(self, arguments: Sequence[str]) -> str:
        """The command with which a job runs `eb-testdeps` with these arguments."""
        argv = [sys.executable, '-m', 'eb_testdeps', *arguments]
        for option in self.easybuild_options:
            argv.append(f'--eb={option}')
        return shlex.join(argv)


def submit_shards(retest: Retest, submission: Submission, say: Callable[[str], None]) -> list[Path]:
    """Submit the shards that have not passed yet. Returns the folders of all shards, for `slurm.follow`."""
    request = retest.request
    output = retest.output
    is_in_place = request.resume is not None and request.resume.resolve() == output
    if shard_records(output) and not is_in_place:
        raise InputError(f'{output}: it holds the shards of another run; pass it to --resume, or choose another')
    earlier_shards = _open_shards(output)
    if earlier_shards:
        first_shard = next(iter(earlier_shards.values()))
        total = first_shard.scope['of']
    else:
        total = submission.shards or 1
    if is_in_place and (request.durations or submission.shards not in (None, total)):
        raise InputError(f'{output}: a run that is resumed in place keeps its split; choose another --output')
    if request.resume:
        slurm.refuse_while_active(request.resume)
        submission = submission.with_saved_sbatch_options(request.resume)

    output.mkdir(parents=True, exist_ok=True)
    remember_run(retest.subject.root, output)
    if request.durations:
        open_run([request.durations]).save(output / _DURATIONS_FILE)

    all_numbers = range(1, total + 1)
    numbers = [number for number in all_numbers if _must_run(earlier_shards.get(number))]
    if numbers:
        array_id = _submit_array(retest, submission, numbers, total, earlier_shards)
        submission.save_sbatch_options(output)
        options = joined(' ', *submission.sbatch_arguments)
        job = joined(', with ', f'job array {array_id}', options)
        say(f'submitted {len(numbers)} of {total} shards as {job}; the results go to {output}')
    return [shard_folder(output, number) for number in all_numbers]


def _open_shards(output: Path) -> dict[int, Record]:
    shards = {}
    for file in shard_records(output):
        record = open_run([file], merged=False)
        if 'shard' in record.scope:
            shards[record.scope['shard']] = record
    return shards


def _must_run(earlier_shard: Record | None) -> bool:
    if earlier_shard is None:
        return True
    return not earlier_shard.is_green or bool(earlier_shard.having(*UNSETTLED))


def _submit_array(
    retest: Retest, submission: Submission, numbers: list[int], total: int, earlier_shards: Mapping[int, Record]
) -> str:
    """Submit these shards, and return the array's job id. If Slurm refuses, their records are left as they were."""
    output = retest.output
    script = slurm.write_script(_shard_command(retest, submission, total), output, submission.env)
    record_files = {number: shard_folder(output, number) / FILE_NAME for number in numbers}
    for number, file in record_files.items():
        file.parent.mkdir(exist_ok=True)
        record = earlier_shards.get(number)
        if record is None:
            record = replace(retest.first_record, scope={'shard': number, 'of': total})
        _as_queued(record).save(file)
    try:
        return slurm.submit(script, output, numbers, name=retest.first_record.name, options=submission.sbatch_arguments)
    except InputError:
        for number, file in record_files.items():
            if number in earlier_shards:
                earlier_shards[number].save(file)
            else:
                file.unlink()
        raise


def _shard_command(retest: Retest, submission: Submission, total: int) -> str:
    """The shell command with which each task of the array runs its shard."""
    durations = retest.output / _DURATIONS_FILE
    request = replace(retest.request, durations=durations if durations.exists() else None)
    command = submission.shell_command(request.arguments())
    output = shlex.quote(str(retest.output))
    return f'{command} --shard "$SLURM_ARRAY_TASK_ID/{total}" --output {output}/shard-"$SLURM_ARRAY_TASK_ID"'


def _as_queued(record: Record) -> Record:
    """A shard's record until its job starts, so that a shard which never starts is seen to be unfinished."""
    if unresumable_error(record):
        # The findings are dropped below, so the shard will not see that error. Then none of its passes may count.
        record = replace(record, tests=(), collected=False, collected_calls=())
    return replace(record, verdict=INCOMPLETE, finished=False, ledger='', findings=(), runs=())
