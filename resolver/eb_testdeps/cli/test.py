"""Test installed modules, or a build that has failed in its tests. Nothing is built or changed.

The module is loaded with its installed build dependencies, and all other modules are purged, except one that sets
MODULEPATH, as EESSI's does. The source is unpacked and patched in a temporary folder. The tests are the package's
own code, and run with your rights, as in a build. A module with multi_deps is tested once for each version.

If the easyconfig was edited since the build, its test parameters and build dependencies count, and a new or changed
runtime dependency is swapped in. A removed one is refused; other changes need a new build, and get a warning.

If it has no test command, the tests are the first of: pytest's testpaths; the source's test folders, packages and top
level test files; files such as tests.py that pytest would not find; the installed package, by --pyargs. They get one
worker. For each package that they lack, an installed module of the same Python is loaded, if it replaces no other;
never an application that merely bundles the package. Tests that still lack a package are not-run, unless the module
itself requires that package.

For numpy and scipy, it runs `pytest --pyargs`, without the slow tests unless enable_slow_tests is set. For any other
easyblock with its own test step, it runs what a dry run of that step shows. Components cannot be tested.

examples:
  eb-testdeps test jax-0.10.2-pypi.eb --output results
  eb-testdeps test jax/0.10.2-pypi --source jax-v0.10.2.tar.gz --paths tests
  eb-testdeps test jax/0.10.2-pypi --only-deselected
  eb-testdeps test jax/0.10.2-pypi --slurm --shards 8 --partition gpu --gpus 1 --time 60 --output results
  eb-testdeps test jax/0.10.2-pypi --slurm --resume results
  eb-testdeps test --all --output tonight
  eb-testdeps test --all --sample 1/80
  eb-testdeps test --dependents jax/0.9.2 --with jax/0.10.2-pypi --slurm --output trial
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from eb_testdeps.audit.model import Filter
from eb_testdeps.cli import common, stack
from eb_testdeps.cli.common import locate_run
from eb_testdeps.cli.report import FORMATTERS, print_record
from eb_testdeps.eb import config
from eb_testdeps.eb.commands.stack_run import DEFAULT_MINUTES, StackRequest, StackRun
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.installed.find import fetch_if_missing, find_package_to_test, requests_for_iterations
from eb_testdeps.eb.installed.package import InstalledPackage
from eb_testdeps.eb.installed.stack import ModuleChoice
from eb_testdeps.record.model import FILE_NAME, MAX_SHARDS, Record
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import holds_shards
from eb_testdeps.retest import slurm
from eb_testdeps.retest.local import run_iterations
from eb_testdeps.retest.on_slurm import Submission, submit_shards
from eb_testdeps.retest.request import Request, Retest, Shard, prepare_retest
from eb_testdeps.retest.runs import open_run
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import some

#: The options that go to sbatch under the same name.
_OF_SBATCH = ('partition', 'gpus', 'time')
_FOR_ONE_MODULE = ('source', 'extension', 'paths', 'testopts', 'only', 'only_deselected', 'durations')
_FOR_MANY_MODULES = ('all', 'dependents', 'name', 'toolchain', 'jobs', 'time_limit')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('module', metavar='EASYCONFIG|MODULE', nargs='?')
    parser.add_argument(
        '--output', metavar='DIR', type=Path, help='for the record and the ledger (default: a new one here)'
    )
    common.add_format(parser, list(FORMATTERS))
    what = parser.add_argument_group('what to run')
    what.add_argument('--source', metavar='PATH', help='take the tests from this archive or folder')
    what.add_argument('--extension', metavar='NAME', help='of a bundle (default: one with tests, or its namesake)')
    what.add_argument('--paths', metavar='PATH', nargs='+', help="in place of the easyconfig's test paths and groups")
    what.add_argument('--testopts', metavar='OPTIONS', help="in place of the easyconfig's, as --testopts='-k jit'")
    what.add_argument('--only', metavar='ID', action='append', help='just this test, class or path; may be repeated')
    what.add_argument(
        '--with', metavar='MODULE', dest='modules', action='append', help='add it, or swap it in; may be repeated'
    )
    what.add_argument(
        '--sample', metavar='FRACTION', type=_fraction, help='a fixed spread over all files, as 1/80, 0.05 or 5%%'
    )
    what.add_argument('--workers', metavar='N', type=_count, help='in place of test_workers')
    what.add_argument('--resume', metavar='RUN', help='only what failed or never ran in an earlier run')
    what.add_argument('--only-deselected', action='store_true', help='to learn which rules can go')
    what.add_argument('--fetch', action='store_true', help='download missing sources first, with eb --fetch')
    many = parser.add_argument_group('many modules', '--resume keeps each result for which nothing has changed.')
    many.add_argument('--all', action='store_true', help='each Python package of each installed module')
    many.add_argument('--dependents', metavar='MODULE', action='append', help='those that load it; may be repeated')
    many.add_argument('--name', metavar='GLOB', action='append', help='of the software, the module or the package')
    many.add_argument('--toolchain', metavar='GLOB', action='append', help='such as foss, foss/2025a or */2025a')
    many.add_argument('--jobs', metavar='N', type=_count, help='packages at a time (default: by cores and memory)')
    many.add_argument(
        '--time-limit', metavar='MINUTES', type=common.minutes, help=f'for one package (default: {DEFAULT_MINUTES})'
    )
    shards = parser.add_argument_group('shards')
    where = shards.add_mutually_exclusive_group()
    where.add_argument('--shard', metavar='I/N', type=_shard, help='run one of N parts; I counts from 1')
    where.add_argument('--slurm', action='store_true', help='submit the shards as a job array, and follow them')
    shards.add_argument('--durations', metavar='RUN', help="balance them by an earlier run's durations")
    batch = parser.add_argument_group('with --slurm')
    batch.add_argument(
        '--shards', metavar='N', type=_count, help='how many (default: 1; for many modules, one for each package)'
    )
    for name in _OF_SBATCH:
        batch.add_argument(f'--{name}', help='as for sbatch, for each shard')
    batch.add_argument('--sbatch', metavar='OPTIONS', action='append', default=[], help="others, as --sbatch='-c 8'")
    batch.add_argument('--no-wait', action='store_true', help='return at once; `report` shows how far they are')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    """Run or submit the tests, print their record, and return the exit status."""
    _refuse_wrong_options(options)
    env = dict(os.environ)
    easybuild_options = common.easybuild_options(options)
    config.configure_with_modules(easybuild_options)
    site = Site(env)
    submission = Submission(options.shards, _sbatch_options(options), easybuild_options, env)
    if not options.module:
        return _run_many(StackRun(_stack_request(options), site, submission, common.say), options)
    if options.fetch:
        fetch_if_missing(options.module, site, easybuild_options)
    first, *others = requests_for_iterations(_request(options, env), site)
    if others and (options.slurm or options.shard):
        raise InputError(f'{options.module} has multi_deps; choose one version for the shards with --with')
    find = functools.partial(_find_and_tell, site=site)
    retest = prepare_retest(first, find)
    if options.slurm:
        return _run_on_slurm(retest, submission, options)
    further = [prepare_retest(replace(request, output=retest.output), find) for request in others]
    status = print_record(run_iterations([retest, *further], common.say), options.format)
    common.say(f'record: {retest.output / FILE_NAME}')
    return status


def _find_and_tell(request: Request, earlier: Record | None, site: Site) -> InstalledPackage:
    package = find_package_to_test(request, earlier, site)
    others = [target.name for target in package.easyconfig.targets if target.name != package.target.name]
    if others and 'extension' not in request.selection and not earlier:
        common.say(f'testing only {package.target.name}; --extension or --all reaches {some(others, 6)}')
    return package


def _refuse_wrong_options(options: argparse.Namespace) -> None:
    for name in ('shards', *_OF_SBATCH, 'sbatch', 'no_wait'):
        if getattr(options, name) and not options.slurm:
            raise InputError(f'{common.option_name(name)} needs --slurm')
    for name in _FOR_MANY_MODULES:
        if getattr(options, name) and options.module:
            raise InputError(f'{common.option_name(name)} is for many modules, so it cannot go with {options.module}')
    if not (options.module or options.all or options.dependents or options.resume):
        raise InputError('name an easyconfig or a module, or pass --all or --dependents')


def _run_on_slurm(retest: Retest, submission: Submission, options: argparse.Namespace) -> int:
    folders = submit_shards(retest, submission, common.say)
    if options.no_wait:
        common.say(f'see how far they are with: eb-testdeps report {shlex.quote(str(retest.output))}')
        return 0
    try:
        slurm.follow(folders, common.say)
    except KeyboardInterrupt:
        common.say('the shards go on; scancel ends them')
        raise
    return print_record(open_run([retest.output]), options.format)


def _run_many(stack_run: StackRun, options: argparse.Namespace) -> int:
    with stack_run.prepared():
        try:
            if not options.slurm:
                stack_run.run_here()
            elif options.no_wait:
                stack_run.submit()
                common.say(f'see how far they are with: eb-testdeps stack {shlex.quote(str(stack_run.output))}')
                return 0
            else:
                slurm.follow(stack_run.submit(), common.say)
        except KeyboardInterrupt:
            if options.slurm:
                common.say('the tasks go on; scancel ends them')
            else:
                common.say_next(options, 'test', '--resume', str(stack_run.output))
            raise
        status = 0
        if stack_run.plan.packages:
            status = stack.print_stack(stack_run.results(), options.format)
    common.say(f'records: {stack_run.output}')
    return status


def _stack_request(options: argparse.Namespace) -> StackRequest:
    for name in _FOR_ONE_MODULE:
        if getattr(options, name) not in (None, False):
            raise InputError(f'{common.option_name(name)} is for one module')
    if options.format not in stack.FORMATS:
        raise InputError(f'--format {options.format} is for one module')
    modules = None
    if options.all or options.dependents:
        names = Filter(options.name or (), options.toolchain or ())
        modules = ModuleChoice(options.dependents or (), names, options.modules or ())
    elif options.name or options.toolchain or options.modules or options.sample:
        raise InputError('--resume alone keeps the choice of tests; to change that, add --all or --dependents')
    return StackRequest(
        modules,
        output=options.output,
        resume=Path(options.resume) if options.resume else None,
        sample=options.sample,
        shard=options.shard,
        workers=options.workers,
        jobs=options.jobs,
        minutes=options.time_limit,
        fetch=options.fetch,
    )


def _request(options: argparse.Namespace, env: dict[str, str]) -> Request:
    selection = Selection()
    if options.source:
        selection['source'] = os.path.abspath(options.source)
    if options.extension:
        selection['extension'] = options.extension
    if options.paths:
        selection['paths'] = options.paths
    if options.testopts is not None:
        selection['testopts'] = options.testopts
    if options.only:
        selection['only'] = [_normalised_id(test) for test in options.only]
    if options.modules:
        selection['modules'] = options.modules
    if options.sample:
        selection['sample'] = options.sample
    if options.only_deselected:
        selection['only_deselected'] = True
    request = Request(
        name=options.module,
        selection=selection,
        output=options.output,
        workers=options.workers,
        shard=options.shard,
        durations=locate_run(options.durations, env) if options.durations else None,
        resume=locate_run(options.resume, env) if options.resume else None,
    )
    if options.slurm and not request.output and request.resume and holds_shards(request.resume):
        return replace(request, output=request.resume)
    return request


def _normalised_id(test: str) -> str:
    if '::' in test:
        return test
    return os.path.normpath(test)


def _sbatch_options(options: argparse.Namespace) -> dict[str, list[str]]:
    """The words for sbatch, by the option of ours that gives them."""
    words = {}
    for name in _OF_SBATCH:
        if value := getattr(options, name):
            words[name] = [f'--{name}={value}']
    if options.gpus:  # sbatch may else spread them over several nodes, of which the tests use one
        words['gpus'].append('--nodes=1')
    for text in options.sbatch:
        try:
            words.setdefault('sbatch', []).extend(shlex.split(text))
        except ValueError as error:
            raise InputError(f'--sbatch: {error}') from error
    return words


def _shard(text: str) -> Shard:
    match = re.fullmatch(r'([0-9]{1,9})/([0-9]{1,9})', text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise argparse.ArgumentTypeError(f'expected I/N with 1 <= I <= N <= {MAX_SHARDS}, not {text!r}')
    return Shard(int(match[1]), int(match[2]))


def _fraction(text: str) -> float:
    match = re.fullmatch(r'([0-9.]+(?:e-[0-9]+)?)(?:/([1-9][0-9]{0,9})| ?(%))?', text)
    if match:
        number, denominator, percent = match.groups()
        divisor = 100 if percent else int(denominator or 1)
        with contextlib.suppress(ValueError):
            fraction = float(number) / divisor
            if 0 < fraction <= 1:
                return fraction
    raise argparse.ArgumentTypeError(f'expected a fraction above 0 and up to 1, such as 1/80 or 5%, not {text!r}')


def _count(text: str) -> int:
    if not re.fullmatch(r'[0-9]{1,9}', text) or not 1 <= int(text) <= MAX_SHARDS:
        raise argparse.ArgumentTypeError(f'expected a number from 1 to {MAX_SHARDS}, not {text!r}')
    return int(text)
