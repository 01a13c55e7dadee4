"""`test --all` and `test --dependents`: plan which packages to test, and run them here or as a job array."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.eb.easyconfig.robot import robot_index
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.installed.find import fetch_if_missing, find_package_to_test
from eb_testdeps.eb.installed.package import cores_to_use
from eb_testdeps.eb.installed.stack import ModuleChoice, plan_packages
from eb_testdeps.record.stack import Stack
from eb_testdeps.record.store import locked
from eb_testdeps.retest import slurm
from eb_testdeps.retest.on_slurm import Submission
from eb_testdeps.retest.request import Shard
from eb_testdeps.retest.stack.local import PackageTester, default_jobs, run_pool
from eb_testdeps.retest.stack.on_slurm import jobs_folder, submit_stack
from eb_testdeps.retest.stack.plan import StackPlan, create_output_folder, read_plan
from eb_testdeps.retest.stack.reading import read_stack
from eb_testdeps.support.errors import InputError

#: The default time limit for one package's tests.
DEFAULT_MINUTES = 60


@dataclass(frozen=True)
class StackRequest:
    """The options of `eb-testdeps test` for many modules."""

    #: The modules to test; None to take the packages of the run that is resumed.
    modules: ModuleChoice | None
    output: Path | None = None
    resume: Path | None = None
    sample: float | None = None
    shard: Shard | None = None
    workers: int | None = None
    jobs: int | None = None
    minutes: float | None = None
    fetch: bool = False

    @property
    def is_array_task(self) -> bool:
        """Whether this is one task of a job array. The submitting process has prepared the output folder."""
        return self.shard is not None and self.modules is None and self.output is None


class StackRun:
    """One run over many packages, with one output folder."""

    def __init__(self, request: StackRequest, site: Site, submission: Submission, say: Callable[[str], None]) -> None:
        self._request = request
        self._site = site
        self._submission = submission
        self._say = say
        new_folder = Path(f'testdeps-stack-{time.strftime("%Y%m%d-%H%M%S")}-{os.getpid()}')
        self.output = (request.output or request.resume or new_folder).resolve()
        self.plan = self._make_plan()

    def _make_plan(self) -> StackPlan:
        request = self._request
        plan = StackPlan([])
        if request.resume:
            plan = read_plan(request.resume)
        if request.modules:
            packages = plan_packages(request.modules, self._site, self._say)
            plan = StackPlan([replace(package, sample=request.sample) for package in packages])
        shard = request.shard
        if shard:
            return StackPlan(plan.packages[shard.number - 1 :: shard.total], shard)
        return plan

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        """Lay out the output folder, and keep other runs out of it while the block runs."""
        request = self._request
        if request.is_array_task:
            yield
            return
        self._refuse_output_in_installation()
        with locked(self.output):
            if request.resume:
                slurm.refuse_while_active(jobs_folder(request.resume))
            create_output_folder(self.output, self.plan, request.resume)
            if request.fetch:
                self._fetch_sources()
            yield

    def _refuse_output_in_installation(self) -> None:
        for module in self._site.modules:
            if module.root and self.output.is_relative_to(os.path.realpath(module.root)):
                raise InputError(f'{self.output}: the output must lie outside the installations')

    def _fetch_sources(self) -> None:
        modules = [package.module for package in self.plan.packages]
        for module in dict.fromkeys(modules):  # a bundle has several packages
            fetch_if_missing(module, self._site, self._submission.easybuild_options)

    def run_here(self) -> None:
        """Test the packages on this machine, several at a time."""
        request = self._request
        site = self._site
        # The processes that are forked for the packages share what is loaded here.
        site.preload()
        robot_index(all_cores=True)
        tester = PackageTester(self.output, functools.partial(find_package_to_test, site=site), request.workers)
        cores_per_package = request.workers or 1
        max_jobs = max(1, cores_to_use(site.env) // cores_per_package)
        jobs = request.jobs or default_jobs(max_jobs, site.env)
        seconds = (request.minutes or DEFAULT_MINUTES) * 60
        run_pool(self.plan.packages, tester, jobs, seconds, self._say)

    def submit(self) -> list[Path]:
        """Submit a job array. Returns the folders of its tasks, for `slurm.follow`."""
        request = self._request
        arguments = ['test', f'--resume={self.output}']
        task_options = {'--workers': request.workers, '--jobs': request.jobs, '--time-limit': request.minutes}
        for option, value in task_options.items():
            if value:
                arguments.append(f'{option}={value}')
        return submit_stack(self.output, len(self.plan.packages), arguments, self._submission, self._say)

    def results(self) -> Stack:
        """The records of the planned packages, as they are now."""
        return read_stack([package.folder_in(self.output) for package in self.plan.packages])
