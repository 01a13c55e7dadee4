"""The part of `test` for many modules: --all, --dependents, and going on with such a run."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eb_testdeps.audit.model import Filter
from eb_testdeps.cli import common
from eb_testdeps.cli.stack import FORMATS, print_stack
from eb_testdeps.eb.easyconfig.robot import robot_index
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.installed.find import fetch_if_missing, find_subject
from eb_testdeps.eb.installed.package import cores_to_use
from eb_testdeps.eb.installed.stack import Wish, entries_for
from eb_testdeps.record.store import locked
from eb_testdeps.retest import slurm
from eb_testdeps.retest.on_slurm import Submission
from eb_testdeps.retest.stack.local import Tester, default_jobs, run_pool
from eb_testdeps.retest.stack.on_slurm import jobs_folder, submit_stack
from eb_testdeps.retest.stack.plan import Entry, Plan, lay_out, read_plan
from eb_testdeps.retest.stack.reading import read_stack
from eb_testdeps.support.errors import InputError

DEFAULT_MINUTES = 60
_FOR_ONE_MODULE = ('source', 'extension', 'paths', 'testopts', 'only', 'only_deselected', 'durations')
#: The tasks of a job array get these.
_PASSED_ON = ('workers', 'jobs', 'time_limit')


def run_many(options: argparse.Namespace, site: Site, submission: Submission) -> int:
    """Test or submit the packages, print their stack, and return the exit status."""
    _refuse_wrong_options(options)
    earlier = Path(options.resume) if options.resume else None
    fresh = Path(f'testdeps-stack-{time.strftime("%Y%m%d-%H%M%S")}-{os.getpid()}')
    output = (options.output or earlier or fresh).resolve()
    plan = _plan(options, site, earlier)
    is_task = options.shard and not _chooses(options) and not options.output
    with contextlib.ExitStack() as stack:
        if not is_task:  # for a task of a job array, whoever has submitted it has done this
            _refuse_output_in_installation(output, site)
            stack.enter_context(locked(output))
            _prepare(plan, output, earlier, options, site)
        return _run_or_submit(plan.packages, output, options, site, submission)


def _run_or_submit(
    entries: Sequence[Entry], output: Path, options: argparse.Namespace, site: Site, submission: Submission
) -> int:
    try:
        if options.slurm:
            tasks = submit_stack(output, len(entries), _task_arguments(options, output), submission, common.say)
            if options.no_wait:
                common.say(f'see how far they are with: eb-testdeps stack {shlex.quote(str(output))}')
                return 0
            slurm.follow(tasks, common.say)
        else:
            _run_here(entries, output, options, site)
    except KeyboardInterrupt:
        if options.slurm:
            common.say('the tasks go on; scancel ends them')
        else:
            common.say_next(options, 'test', '--resume', str(output))
        raise
    status = print_stack(read_stack([entry.place_in(output) for entry in entries]), options.format) if entries else 0
    common.say(f'records: {output}')
    return status


def _chooses(options: argparse.Namespace) -> bool:
    """Whether the packages are chosen anew, and are not those of the run to resume."""
    return bool(options.all or options.dependents)


def _refuse_wrong_options(options: argparse.Namespace) -> None:
    for name in _FOR_ONE_MODULE:
        if getattr(options, name) not in (None, False):
            raise InputError(f'{common.option_name(name)} is for one module')
    if options.format not in FORMATS:
        raise InputError(f'--format {options.format} is for one module')
    if not _chooses(options) and (options.name or options.toolchain or options.modules or options.sample):
        raise InputError('--resume alone keeps the choice of tests; to change that, add --all or --dependents')


def _plan(options: argparse.Namespace, site: Site, earlier: Path | None) -> Plan:
    plan = read_plan(earlier) if earlier else Plan([])
    if _chooses(options):
        wanted = Filter(options.name or (), options.toolchain or ())
        entries = entries_for(Wish(options.dependents or (), wanted, options.modules or ()), site, common.say)
        plan = Plan([replace(entry, sample=options.sample) for entry in entries])
    if shard := options.shard:
        return Plan(plan.packages[shard.number - 1 :: shard.total], shard)
    return plan


def _refuse_output_in_installation(output: Path, site: Site) -> None:
    if any(module.root and output.is_relative_to(os.path.realpath(module.root)) for module in site.modules):
        raise InputError(f'{output}: the output must lie outside the installations')


def _prepare(plan: Plan, output: Path, earlier: Path | None, options: argparse.Namespace, site: Site) -> None:
    if earlier:
        slurm.refuse_while_active(jobs_folder(earlier))
    lay_out(output, plan, earlier)
    for module in dict.fromkeys(entry.module for entry in plan.packages) if options.fetch else ():
        fetch_if_missing(module, site, common.easybuild_options(options))


def _run_here(entries: Sequence[Entry], output: Path, options: argparse.Namespace, site: Site) -> None:
    site.read_ahead()
    robot_index(all_cores=True)
    tester = Tester(output, functools.partial(find_subject, site=site), options.workers)
    jobs = options.jobs or default_jobs(max(1, cores_to_use(site.env) // (options.workers or 1)), site.env)
    run_pool(entries, tester, jobs, (options.time_limit or DEFAULT_MINUTES) * 60, common.say)


def _task_arguments(options: argparse.Namespace, output: Path) -> list[str]:
    values = {common.option_name(name): getattr(options, name) for name in _PASSED_ON}
    return ['test', f'--resume={output}', *(f'{option}={value}' for option, value in values.items() if value)]
