"""`eb-testdeps test --slurm`: submit the shards, follow them, and draw the merged record."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from eb_testdeps.cli import common
from eb_testdeps.cli.report import print_record
from eb_testdeps.errors import InputError
from eb_testdeps.record.model import FILE_NAME, INCOMPLETE, UNSETTLED, Record
from eb_testdeps.record.store import shard_folder
from eb_testdeps.retest import slurm
from eb_testdeps.retest.runs import open_run
from eb_testdeps.run.resume import error_beyond_tests

#: A copy of the record that the split was balanced by, so that a resumed shard gets the same split.
_DURATIONS = 'durations.json'


def run_on_slurm(options: argparse.Namespace, first: Record, output: Path) -> int:
    in_place = bool(options.resume and options.resume.resolve() == output)
    earlier: dict[Any, Record] = {}
    for path in output.glob(f'shard-*/{FILE_NAME}'):
        if not in_place:
            raise InputError(f'{output}: it holds the shards of another run; pass it to --resume, or choose another')
        record = open_run([path], merged=False)
        earlier[record.scope.get('shard')] = record
    total = next((record.scope['of'] for record in earlier.values()), options.shards or 1)
    if in_place and (options.durations or options.shards not in (None, total)):
        raise InputError(f'{output}: a run that is resumed in place keeps its split; choose another --output')
    folders = {number: shard_folder(output, number) for number in range(1, total + 1)}
    if busy := [job for job, state in slurm.states(list(folders.values())).values() if slurm.is_active(state)]:
        raise InputError(f'{output}: job {busy[0]} has not ended')
    due = [n for n in folders if n not in earlier or not earlier[n].is_green or earlier[n].having(*UNSETTLED)]
    output.mkdir(parents=True, exist_ok=True)
    if options.durations:
        open_run([options.durations]).save(output / _DURATIONS)
    if due:
        _submit(options, first, output, due, total, earlier)
    if options.no_wait:
        common.say(f'see how far they are with: eb-testdeps report {shlex.quote(str(output))}')
        return 0
    try:
        slurm.follow(list(folders.values()), common.say)
    except KeyboardInterrupt:
        common.say('the shards go on; scancel ends them')
        raise
    return print_record(open_run([output]), options.format)


def _submit(
    options: argparse.Namespace, first: Record, output: Path, due: list[int], total: int, earlier: dict[Any, Record]
) -> None:
    files = {number: shard_folder(output, number) / FILE_NAME for number in due}
    for number, file in files.items():  # so that a shard which never starts is seen to be unfinished
        file.parent.mkdir(exist_ok=True)
        known = earlier.get(number) or replace(first, scope={'shard': number, 'of': total})
        if error_beyond_tests(known):  # the shard will not see that error again, so none of its passes may count
            known = replace(known, tests=(), collected=False, collected_calls=())
        replace(known, verdict=INCOMPLETE, finished=False, ledger='', findings=(), runs=()).save(file)
    named = [f'--{name}={getattr(options, name)}' for name in ('partition', 'gpus', 'time') if getattr(options, name)]
    try:
        passed = [word for text in options.sbatch for word in shlex.split(text)]
        job = slurm.submit(_command(options, output), output, due, total, first.name, [*named, *passed])
    except (InputError, ValueError) as error:
        for number, file in files.items():
            if number in earlier:
                earlier[number].save(file)
            else:
                file.unlink()
        raise InputError(str(error) if isinstance(error, InputError) else f'--sbatch: {error}') from error
    common.say(f'submitted {len(due)} of {total} shards as job array {job}; the results go to {output}')


def _command(options: argparse.Namespace, output: Path) -> list[str]:
    def absolute(path: str | Path | None) -> str | None:
        return os.path.abspath(path) if path and os.path.exists(path) else path and str(path) or None

    values = {
        'source': absolute(options.source),
        'resume': absolute(options.resume),
        'durations': output / _DURATIONS if (output / _DURATIONS).exists() else None,
        **{name: getattr(options, name) for name in ('extension', 'testopts', 'workers')},
    }
    module = absolute(options.module) if options.module.endswith('.eb') else options.module
    return [
        *(sys.executable, '-m', 'eb_testdeps', 'test', str(module)),
        *(['--paths', *options.paths] if options.paths else []),
        *(f'--{name}={value}' for name, value in values.items() if value is not None),
        *(f'--eb={option}' for option in common.easybuild_options(options)),
        *(['--only-deselected'] if options.only_deselected else []),
    ]
