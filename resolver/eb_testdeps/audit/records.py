"""Tell from its test records how an installed module was tested: in its build, and by `eb-testdeps test` since."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from eb_testdeps.audit.model import ModuleState
from eb_testdeps.check.supply.modules import installation_id
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.model.findings import WARNING, Code, Finding, Trait, bad_input, with_trait
from eb_testdeps.model.names import canonical
from eb_testdeps.record.model import FAILED, PASSED, UNTESTED, Record
from eb_testdeps.record.stack import PackageRun
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.retest.later_runs import remembered_runs
from eb_testdeps.retest.runs import open_record
from eb_testdeps.retest.stack.reading import runs_below
from eb_testdeps.support.errors import InputError

_RETEST_FIX = 'run `eb-testdeps test` on it'


class _PackageResult(NamedTuple):
    """How one package of a module was tested, according to one record."""

    record: Record
    state: ModuleState
    finding: Finding | None = None


def later_runs(folders: Iterable[Path], unreadable: Callable[[str], None]) -> dict[str, list[PackageRun]]:
    """The runs in some folders that have fully tested an installed module, by the module's name.

    `unreadable` is called with an error message for each record that cannot be read.
    """
    runs_by_module: dict[str, list[PackageRun]] = {}
    for folder in folders:
        for run in runs_below(folder, unreadable):
            if _is_full_retest(run.record):
                package_run = PackageRun.of(run.record, str(run.place))
                runs_by_module.setdefault(run.record.module, []).append(package_run)
    return runs_by_module


def how_tested(module: SiteModule, named: Sequence[PackageRun] = ()) -> tuple[ModuleState, list[Finding]]:
    """The state of a module according to its test records, with the findings about them.

    For each package, the latest run counts: that of the build, a later one that `eb-testdeps test` has remembered, or
    one in `named`, which are the runs from the folders that the user has named.
    """
    if not module.root:
        return ModuleState.UNKNOWN, []

    problems: list[str] = []
    results = [_build_result(record) for record in _build_records(module.root, problems.append)]
    build_id = installation_id(module.root)
    remembered = later_runs(remembered_runs(module.root), problems.append).get(module.name, [])
    for run in sorted([*named, *remembered], key=lambda run: run.started):
        has_tested_this_build = build_id in run.environment.get('builds', {}).values()
        if has_tested_this_build:
            results = _supersede(results, run)

    states = [result.state for result in results]
    worst_state = min(states, key=lambda state: state.rank, default=ModuleState.UNKNOWN)
    findings = [bad_input(problem) for problem in problems]
    findings += [result.finding for result in results if result.finding]
    return worst_state, findings


def _is_full_retest(record: Record) -> bool:
    """Whether a record is of a finished `eb-testdeps test` run, with the module's own tests and dependencies."""
    is_of_installed_module = bool(record.build and record.started) and not record.failed_build
    if not is_of_installed_module:
        return False
    if not record.speaks_for_suite or record.swapped_modules or 'source' in record.selection:
        return False
    if with_trait(record.findings, Trait.CUT_SHORT) or record.findings_with(Code.SHARD_MISSING):
        return False
    return record.verdict != UNTESTED


def _build_records(root: str, unreadable: Callable[[str], None]) -> Iterator[Record]:
    for path in sorted(Path(root).glob('easybuild/testdeps-report*.json')):
        try:
            yield open_record(path)
        except InputError as error:
            unreadable(str(error))


def _supersede(results: list[_PackageResult], run: PackageRun) -> list[_PackageResult]:
    """Replace the results for one package by that of a later run."""
    was_tested_on_gpu = False
    other_packages = []
    for result in results:
        if canonical(result.record.name) != canonical(run.name):
            other_packages.append(result)
        elif result.record.environment.get('on_gpu'):
            was_tested_on_gpu = True

    # A pass without a GPU says nothing about what has happened on one.
    if was_tested_on_gpu and run.is_green and run.lacked_gpu:
        return results
    return [*other_packages, _later_run_result(run)]


def _build_result(record: Record) -> _PackageResult:
    if record.verdict == UNTESTED:
        finding = None
        if record.findings_with(Code.SKIPPED):
            finding = Finding(Code.TESTS_SKIPPED, WARNING, 'installed with its test step skipped', fix=_RETEST_FIX)
        return _PackageResult(record, ModuleState.SKIPPED, finding)
    if record.is_green:
        return _passing_result(record)
    finding = Finding(Code.FAILURES_IGNORED, WARNING, f'installed although {verdict_line(record)}', fix=_RETEST_FIX)
    return _PackageResult(record, ModuleState.FAILURES_IGNORED, finding)


def _later_run_result(run: PackageRun) -> _PackageResult:
    if run.verdict == PASSED:
        return _passing_result(run)
    state = ModuleState.FAILED_LATER if run.verdict == FAILED else ModuleState.INCOMPLETE
    fix = run.main_error.fix if run.main_error else None
    finding = Finding(Code.LATER_RUN, WARNING, f'in a later run, {verdict_line(run)}', evidence=(run.place,), fix=fix)
    return _PackageResult(run, state, finding)


def _passing_result(record: Record) -> _PackageResult:
    if not record.lacked_gpu:
        return _PackageResult(record, ModuleState.PASSED)
    message = 'a GPU build that was tested without a GPU'
    finding = Finding(Code.CPU_ONLY, WARNING, message, fix=f'{_RETEST_FIX}, on a GPU node')
    return _PackageResult(record, ModuleState.CPU_ONLY, finding)
