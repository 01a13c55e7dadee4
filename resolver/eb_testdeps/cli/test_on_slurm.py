"""`eb-testdeps test --slurm`: submit the shards, follow them, and draw the merged record."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from eb_testdeps.cli import common
from eb_testdeps.cli.report import print_record
from eb_testdeps.errors import InputError
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.report.store import open_run
from eb_testdeps.run import slurm
from eb_testdeps.run.again import UNSETTLED, shard_scope

#: A copy of the record that the split was balanced by, so that a resumed shard gets the same split.
_DURATIONS = 'durations.json'


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_on_slurm(options: argparse.Namespace, first: Record, output: Path) -> int:
    in_place = bool(options.resume and options.resume.resolve() == output)
    earlier = {}
    for path in output.glob(f'shard-*/{FILE_NAME}'):
        if not in_place:
            raise InputError(f'{output}: it holds the shards of another run; pass it to --resume, or choose another')
        record = open_run([path], merged=False)
        earlier[record.scope.get('shard')] = record
    total = next((record.scope['of'] for record in earlier.values()), options.shards or 1)
    if in_place and (options.durations or options.shards not in (None, total)):
        raise InputError(f'{output}: a run that is resumed in place keeps its split; choose another --output')
    folders = {number: slurm.shard_folder(output, number) for number in range(1, total + 1)}
    if busy := [job for job, state in slurm.states(list(folders.values())).values() if slurm.is_active(state)]:
        raise InputError(f'{output}: job {busy[0]} has not ended')
    due = [n for n in folders if n not in earlier or not earlier[n].is_green or earlier[n].having(*UNSETTLED)]
    output.mkdir(parents=True, exist_ok=True)
    if options.durations:
        open_run([options.durations]).save(output / _DURATIONS)
    if due:
        _submit(options, first, output, due, total, new=[number for number in due if number not in earlier])
    if options.no_wait:
        _say(f'see how far they are with: eb-testdeps report {shlex.quote(str(output))}')
        return 0
    try:
        slurm.follow(list(folders.values()), _say)
    except KeyboardInterrupt:
        _say('the shards go on; scancel ends them')
        raise
    return print_record(open_run([output]), options.format)


def _submit(
    options: argparse.Namespace, first: Record, output: Path, due: list[int], total: int, new: list[int]
) -> None:
    stubs = [slurm.shard_folder(output, number) / FILE_NAME for number in new]
    for number, stub in zip(new, stubs):  # so that a shard which never starts has a record all the same
        stub.parent.mkdir(exist_ok=True)
        replace(first, scope=shard_scope(number, total), build='').save(stub)
    named = [f'--{name}={getattr(options, name)}' for name in ('partition', 'gpus', 'time') if getattr(options, name)]
    try:
        passed = [word for text in options.sbatch for word in shlex.split(text)]
        job = slurm.submit(_command(options, output), output, due, total, first.name, [*named, *passed])
    except (InputError, ValueError) as error:
        for stub in stubs:
            stub.unlink()
        raise InputError(str(error) if isinstance(error, InputError) else f'--sbatch: {error}') from error
    _say(f'submitted {len(due)} of {total} shards as job array {job}; the results go to {output}')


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
