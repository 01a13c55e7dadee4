"""Run a retest as the shards of a Slurm job array."""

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
from eb_testdeps.retest.resume import error_beyond_tests
from eb_testdeps.retest.runs import open_run
from eb_testdeps.support.errors import InputError, about
from eb_testdeps.support.files import read_text, write_atomically
from eb_testdeps.support.shapes import ListOf, MapOf, check_shape
from eb_testdeps.support.text import joined

#: A copy of the record that the split was balanced by, so that a resumed shard gets the same split.
_DURATIONS = 'durations.json'
#: The options that went to sbatch, so that a resumed shard gets the same kind of node.
_SBATCH_OPTIONS = 'sbatch-options.json'


@dataclass(frozen=True)
class Submission:
    """How to submit a retest."""

    #: None for one; or, for a run that is resumed in place, as many as it had.
    shards: int | None
    #: The words for sbatch, by the option of ours that gave them.
    sbatch_options: Mapping[str, Sequence[str]]
    #: As `eb` takes them.
    easybuild_options: Sequence[str]
    #: The caller's environment.
    env: Mapping[str, str]

    @property
    def sbatch_words(self) -> list[str]:
        """All the options for sbatch, in their order."""
        return [word for words in self.sbatch_options.values() for word in words]

    def with_options_of(self, run: Path) -> Submission:
        """With each of that run's options for sbatch that is not given anew."""
        file = run / _SBATCH_OPTIONS
        if not file.is_file():
            return self
        try:
            earlier = json.loads(read_text(file))
        except ValueError as error:
            raise InputError(f'{file}: it is not JSON; remove it, and give the options for sbatch again') from error
        with about(str(file)):
            check_shape(earlier, MapOf(ListOf(str)), 'it')
        return replace(self, sbatch_options={**earlier, **self.sbatch_options})

    def keep_options_in(self, run: Path) -> None:
        """For `with_options_of`."""
        write_atomically(run / _SBATCH_OPTIONS, json.dumps(self.sbatch_options))

    def command(self, arguments: Sequence[str]) -> list[str]:
        """The command line with which a job runs us with these arguments."""
        return [sys.executable, '-m', 'eb_testdeps', *arguments, *(f'--eb={each}' for each in self.easybuild_options)]


def submit_shards(retest: Retest, submission: Submission, say: Callable[[str], None]) -> list[Path]:
    """Submit the shards that have not passed yet. Returns the folders of all shards, for `slurm.follow`."""
    request, output = retest.request, retest.output
    is_in_place = request.resume is not None and request.resume.resolve() == output
    if shard_records(output) and not is_in_place:
        raise InputError(f'{output}: it holds the shards of another run; pass it to --resume, or choose another')
    records = [open_run([path], merged=False) for path in shard_records(output)]
    earlier = {record.scope['shard']: record for record in records if 'shard' in record.scope}
    total = next((record.scope['of'] for record in earlier.values()), submission.shards or 1)
    if is_in_place and (request.durations or submission.shards not in (None, total)):
        raise InputError(f'{output}: a run that is resumed in place keeps its split; choose another --output')
    folders = [shard_folder(output, number) for number in range(1, total + 1)]
    if request.resume:
        slurm.refuse_while_active(request.resume)
        submission = submission.with_options_of(request.resume)
    output.mkdir(parents=True, exist_ok=True)
    remember_run(retest.subject.root, output)
    if request.durations:
        open_run([request.durations]).save(output / _DURATIONS)
    if due := [number for number in range(1, total + 1) if _is_due(earlier.get(number))]:
        array = _submit(retest, submission, due, total, earlier)
        submission.keep_options_in(output)
        options = joined(' ', *submission.sbatch_words)
        job = joined(', with ', f'job array {array}', options)
        say(f'submitted {len(due)} of {total} shards as {job}; the results go to {output}')
    return folders


def _is_due(earlier: Record | None) -> bool:
    return earlier is None or not earlier.is_green or bool(earlier.having(*UNSETTLED))


def _submit(retest: Retest, submission: Submission, due: list[int], total: int, earlier: Mapping[int, Record]) -> str:
    """Returns the array's id. If Slurm refuses it, the shards' records are as they were."""
    output, durations = retest.output, retest.output / _DURATIONS
    request = replace(retest.request, durations=durations if durations.exists() else None)
    shard = f'--shard "$SLURM_ARRAY_TASK_ID/{total}" --output {shlex.quote(str(output))}/shard-"$SLURM_ARRAY_TASK_ID"'
    command = shlex.join(submission.command(request.arguments()))
    script = slurm.write_script(f'{command} {shard}', output, submission.env)
    files = {number: shard_folder(output, number) / FILE_NAME for number in due}
    for number, file in files.items():
        file.parent.mkdir(exist_ok=True)
        _waiting(earlier.get(number) or replace(retest.first, scope={'shard': number, 'of': total})).save(file)
    try:
        return slurm.submit(script, output, due, retest.first.name, submission.sbatch_words)
    except InputError:
        for number, file in files.items():
            if number in earlier:
                earlier[number].save(file)
            else:
                file.unlink()
        raise


def _waiting(record: Record) -> Record:
    """A shard's record until its job starts, so that a shard which never starts is seen to be unfinished."""
    if error_beyond_tests(record):  # the shard will not see that error again, so none of its passes may count
        record = replace(record, tests=(), collected=False, collected_calls=())
    return replace(record, verdict=INCOMPLETE, finished=False, ledger='', findings=(), runs=())
