"""How an installed module was tested: in its build, and by `eb-testdeps test` since."""

from __future__ import annotations

from collections import defaultdict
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

_TEST_IT = 'run `eb-testdeps test` on it'


class _Result(NamedTuple):
    record: Record
    state: ModuleState
    finding: Finding | None = None


def later_runs(folders: Iterable[Path], unreadable: Callable[[str], None]) -> dict[str, list[PackageRun]]:
    """The runs in these folders that speak for an installed module as it is, by that module's name."""
    found = defaultdict(list)
    for run in (run for folder in folders for run in runs_below(folder, unreadable)):
        if _speaks_for_module(run.record):
            found[run.record.module].append(PackageRun.of(run.record, str(run.place)))
    return dict(found)


def _speaks_for_module(record: Record) -> bool:
    """It is of `test`, has come to its end, and had the module's own tests and dependencies."""
    is_retest = bool(record.build and record.started) and not record.failed_build
    is_changed = not record.speaks_for_suite or record.swapped_modules or 'source' in record.selection
    is_cut_short = with_trait(record.findings, Trait.CUT_SHORT) or record.noted(Code.SHARD_MISSING)
    return is_retest and not is_changed and not is_cut_short and record.verdict != UNTESTED


def how_tested(module: SiteModule, named: Sequence[PackageRun] = ()) -> tuple[ModuleState, list[Finding]]:
    """What its records say. For each package, the latest run counts: a remembered one, or one of those `named`."""
    if not module.root:
        return ModuleState.UNKNOWN, []
    problems: list[str] = []
    results = list(map(_of_build, _build_records(module.root, problems.append)))
    build = installation_id(module.root)
    runs = [*named, *later_runs(remembered_runs(module.root), problems.append).get(module.name, ())]
    for run in sorted(runs, key=lambda run: run.started):
        same = [each for each in results if canonical(each.record.name) == canonical(run.name)]
        # A pass without the GPU says nothing about what has happened on one.
        is_weaker = run.is_green and run.lacked_gpu and any(each.record.environment.get('on_gpu') for each in same)
        if build in run.environment.get('builds', {}).values() and not is_weaker:
            results = [*(each for each in results if each not in same), _of_later_run(run)]
    state = min((each.state for each in results), key=lambda state: state.rank, default=ModuleState.UNKNOWN)
    return state, [*map(bad_input, problems), *(each.finding for each in results if each.finding)]


def _build_records(root: str, unreadable: Callable[[str], None]) -> Iterator[Record]:
    for path in sorted(Path(root).glob('easybuild/testdeps-report*.json')):
        try:
            yield open_record(path)
        except InputError as error:
            unreadable(str(error))


def _of_build(record: Record) -> _Result:
    if record.verdict == UNTESTED:
        skipped = Finding(Code.TESTS_SKIPPED, WARNING, 'installed with its test step skipped', fix=_TEST_IT)
        return _Result(record, ModuleState.SKIPPED, skipped if record.noted(Code.SKIPPED) else None)
    if record.is_green:
        return _of_pass(record)
    ignored = Finding(Code.FAILURES_IGNORED, WARNING, f'installed although {verdict_line(record)}', fix=_TEST_IT)
    return _Result(record, ModuleState.FAILURES_IGNORED, ignored)


def _of_later_run(run: PackageRun) -> _Result:
    if run.verdict == PASSED:
        return _of_pass(run)
    state = ModuleState.FAILED_LATER if run.verdict == FAILED else ModuleState.INCOMPLETE
    fix = run.main_error.fix if run.main_error else None
    finding = Finding(Code.LATER_RUN, WARNING, f'in a later run, {verdict_line(run)}', evidence=(run.place,), fix=fix)
    return _Result(run, state, finding)


def _of_pass(record: Record) -> _Result:
    if not record.lacked_gpu:
        return _Result(record, ModuleState.PASSED)
    message = 'a GPU build that was tested without a GPU'
    finding = Finding(Code.CPU_ONLY, WARNING, message, fix=f'{_TEST_IT}, on a GPU node')
    return _Result(record, ModuleState.CPU_ONLY, finding)
