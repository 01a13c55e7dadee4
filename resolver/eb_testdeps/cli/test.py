"""Test an installed module again, without building and without changing it.

examples:
  eb-testdeps test jax-0.10.2-pypi.eb --output results
  eb-testdeps test jax/0.10.2-pypi --source jax-v0.10.2.tar.gz --paths tests
  eb-testdeps test jax/0.10.2-pypi --only-deselected
  eb-testdeps test jax/0.10.2-pypi --slurm --shards 8 --partition gpu --gpus 1 --time 60 --output results
  eb-testdeps test jax/0.10.2-pypi --slurm --resume results
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from eb_testdeps.cli import common
from eb_testdeps.cli.report import DRAWINGS, print_record
from eb_testdeps.cli.test_on_slurm import run_on_slurm
from eb_testdeps.eb import config, installed
from eb_testdeps.errors import InputError
from eb_testdeps.parameters import read_settings
from eb_testdeps.record.model import CANCELLED, FILE_NAME, MAX_SHARDS, Record
from eb_testdeps.record.store import shard_folder
from eb_testdeps.retest import narrowing
from eb_testdeps.retest.runs import open_run
from eb_testdeps.run.job import Console, Job
from eb_testdeps.run.progress import Progress
from eb_testdeps.run.resume import needs_second_round
from eb_testdeps.run.step import run_job
from eb_testdeps.settings import Settings
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.shell.translate import translate

#: The options that change what runs.
_SELECTING = ('source', 'extension', 'paths', 'testopts', 'only_deselected')


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r'([0-9]+)/([0-9]+)', text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise argparse.ArgumentTypeError(f'expected I/N with 1 <= I <= N <= {MAX_SHARDS}, not {text!r}')
    return int(match[1]), int(match[2])


def _count(text: str) -> int:
    return _shard(f'1/{text}')[1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('module', metavar='EASYCONFIG|MODULE')
    parser.add_argument(
        '--output', metavar='DIR', type=Path, help='for the record and the ledger (default: a new one here)'
    )
    common.add_format(parser, list(DRAWINGS))
    what = parser.add_argument_group('what to run')
    what.add_argument('--source', metavar='PATH', help='take the tests from this archive or folder')
    what.add_argument('--extension', metavar='NAME', help="of a bundle (default: the one with the bundle's name)")
    what.add_argument('--paths', metavar='PATH', nargs='+', help="in place of the easyconfig's test paths and groups")
    what.add_argument('--testopts', metavar='OPTIONS', help="in place of the easyconfig's, as --testopts='-k jit'")
    what.add_argument('--workers', metavar='N', type=_count, help='in place of test_workers')
    what.add_argument('--resume', metavar='RUN', type=Path, help='only what failed or never ran in an earlier run')
    what.add_argument('--only-deselected', action='store_true', help='to learn which rules can go')
    shards = parser.add_argument_group('shards')
    where = shards.add_mutually_exclusive_group()
    where.add_argument('--shard', metavar='I/N', type=_shard, help='run one of N parts; I counts from 1')
    where.add_argument('--slurm', action='store_true', help='submit the shards as a job array, and follow them')
    shards.add_argument('--durations', metavar='RUN', type=Path, help="balance them by an earlier run's durations")
    slurm = parser.add_argument_group('with --slurm')
    slurm.add_argument(
        '--shards', metavar='N', type=_count, help='how many (default: 1; a run resumed in place keeps its own)'
    )
    for name in ('partition', 'gpus', 'time'):
        slurm.add_argument(f'--{name}', help='as for sbatch, for each shard')
    slurm.add_argument('--sbatch', metavar='OPTIONS', action='append', default=[], help="others, as --sbatch='-c 8'")
    slurm.add_argument('--no-wait', action='store_true', help='return at once; `report` shows how far they are')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    for name in () if options.slurm else ('shards', 'partition', 'gpus', 'time', 'sbatch', 'no_wait'):
        if getattr(options, name):
            raise InputError(f'--{name.replace("_", "-")} needs --slurm')
    env = dict(os.environ)
    if not config.configure(common.easybuild_options(options), modules=True):
        raise InputError('EasyBuild cannot use its module tool; `eb-testdeps doctor` says more')
    earlier = _earlier_run(options)
    found = installed.find_installed(options.module, env, options.source, options.extension)
    first = replace(installed.first_record(found), selection=_selection(options))
    if earlier and (earlier.module != first.module or earlier.build not in ('', first.build)):
        raise InputError(f'{options.resume}: that run tested another build or source ({earlier.module})')
    in_place = options.slurm and options.resume and any(options.resume.glob('shard-*'))
    fresh = Path(f'testdeps-{found.target.name}-{time.strftime("%Y%m%d-%H%M%S")}-{os.getpid()}')
    output = (options.output or (options.resume if in_place else fresh)).resolve()
    if found.module.root and output.is_relative_to(os.path.realpath(found.module.root)):
        raise InputError(f'{output}: the output must lie outside the installation')
    if options.slurm:
        return run_on_slurm(options, first, output)
    if any(output.glob('shard-*')):
        raise InputError(f'{output}: it holds shards; choose another --output')
    output.mkdir(parents=True, exist_ok=True)
    record = _run_once(options, found, first, earlier, output, env)
    if needs_second_round(record) and record.verdict != CANCELLED:
        common.say('tests that had failed were skipped this time, so their whole files run')
        record = _run_once(options, found, first, record, output, env)
    status = print_record(record, options.format)
    common.say(f'record: {output / FILE_NAME}')
    return status


def _run_once(
    options: argparse.Namespace,
    found: installed.Installed,
    first: Record,
    earlier: Record | None,
    output: Path,
    env: dict[str, str],
) -> Record:
    """In a fresh copy of the source."""
    # The ranks of a launcher may be on other nodes, which do not see this one's temporary folder.
    settings = found.target.settings()
    spread = any(group.launcher for group in settings.groups) or re.search('srun|mpi', settings.shell_string or '')
    with tempfile.TemporaryDirectory(prefix='source-', dir=output if spread else None) as scratch:
        job = _with_options(installed.make_job(found, first, env, scratch), options)
        durations = open_run([options.durations]).tests if options.durations else ()
        job = narrowing.narrowed(job, options.shard, durations, earlier)
        job = replace(job, record=replace(job.record, ledger=tempfile.mkdtemp(prefix='ledger-', dir=output)))
        console = Console(common.say, Progress(sys.stderr, common.say), lambda record: record.save(output / FILE_NAME))
        return run_job(job, console)[0]


def _with_options(job: Job, options: argparse.Namespace) -> Job:
    settings = job.settings
    if settings.shell_string and (options.paths or options.workers or options.only_deselected):
        try:
            settings = composed_settings(settings)
        except InputError as error:
            raise InputError(f'those options need test_paths, and runtest cannot be converted: {error}') from error
    if options.paths:  # the easyconfig's minimum was for its own tests
        settings = replace(settings, paths=tuple(options.paths), groups=(), min_passed=min(1, settings.min_passed))
    settings = replace(settings, workers=options.workers or settings.workers)
    if options.testopts is not None:
        settings = replace(settings, testopts=options.testopts)
    if not settings.has_tests:
        raise InputError(f'{job.record.easyconfig}: it has no test command; name the tests with --paths')
    if UNKNOWN in f'{settings.shell_string}{settings.pretestopts}{settings.testopts}':
        raise InputError(f'{job.record.easyconfig}: its test command has a template that only a build can fill in')
    if options.only_deselected and not settings.deselected:
        raise InputError(f'{job.record.easyconfig}: it has no deselected_tests')
    return replace(job, settings=settings)


def _selection(options: argparse.Namespace) -> Any:
    chosen = {
        **{name: getattr(options, name) for name in _SELECTING},
        'source': options.source and os.path.abspath(options.source),
    }
    return {name: value for name, value in chosen.items() if value not in (None, False)}


def _earlier_run(options: argparse.Namespace) -> Record | None:
    """The run to resume. Its choice of tests is put into `options`, as another would leave gaps."""
    if not options.resume:
        return None
    own = shard_folder(options.resume, options.shard[0]) if options.shard else None
    in_place = own and options.output and own.resolve() == options.output.resolve()
    is_shard = options.shard and not any(options.resume.glob('shard-*'))
    earlier = open_run([own if own and in_place else options.resume], merged=not (in_place or is_shard))
    for name, value in _selection(options).items():
        if name != 'source' and value != earlier.selection.get(name):
            raise InputError(f'{options.resume}: that run had another --{name.replace("_", "-")}; leave the option out')
    for name in _SELECTING:
        setattr(options, name, getattr(options, name) or earlier.selection.get(name))
    return earlier


def composed_settings(settings: Settings) -> Settings:
    """The same tests, composed."""
    translated = read_settings(
        translate((settings.runtest or '').replace('%', '%%'), settings.pretestopts, settings.testopts)
    )
    taken = ('paths', 'pretestopts', 'testopts', 'workers', 'deselected', 'isolated', 'retries')
    own = {name: getattr(translated, name) for name in taken}
    groups = (*translated.groups, *settings.groups)
    return replace(
        settings, runtest=None, runtest_was_tuple=False, env={**settings.env, **translated.env}, groups=groups, **own
    )
