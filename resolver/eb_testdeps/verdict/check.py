"""The whole check: gather the needs, look at the supply, judge."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.findings import Finding
from eb_testdeps.names import canonical
from eb_testdeps.needs.gather import Suite, gather_needs
from eb_testdeps.needs.model import Need, Needs
from eb_testdeps.supply import live
from eb_testdeps.supply.model import ImportFailure, Package, Supply
from eb_testdeps.supply.stdlib import version_tuple
from eb_testdeps.verdict.fixes import Catalogue
from eb_testdeps.verdict.judge import judge
from eb_testdeps.verdict.waivers import waive


@dataclass(frozen=True)
class Checked:
    findings: tuple[Finding, ...]
    #: The packages that the tests use or the project declares.
    packages: tuple[Package, ...] = ()
    needs: Needs = Needs()
    #: None if Python could not be asked.
    supply: Supply | None = None


def check_on_paper(suite: Suite, supply: Supply, catalogue: Catalogue, waivers: Mapping[str, str]) -> Checked:
    return _judged(gather_needs(suite, _pytest_major(supply)), supply, catalogue, waivers)


def check_live(
    suite: Suite,
    python: str,
    catalogue: Catalogue,
    waivers: Mapping[str, str],
    listed: Sequence[Package] = (),
    promised: Sequence[Package] = (),
    remember: bool = False,
) -> Checked:
    """`listed` should be there by now, and `promised` will be by the time the tests run.

    A build never sets `remember`: only the interpreter, asked now, is proof.
    """
    needs = gather_needs(suite)
    env = {name: value for name, value in {**suite.env, **needs.env}.items() if value is not None}
    # A command that changes these leaves the decision to the run, and may name folders that it has yet to make.
    env.update({name: suite.env[name] for name in ('PATH', 'PYTHONPATH', 'PYTHONHOME') if name in suite.env})
    folders = filter(None, env.get('PYTHONPATH', '').split(':'))
    env['PYTHONPATH'] = ':'.join(os.path.join(needs.cwd or '', folder) for folder in folders)
    supply = live.look(python, env, _names(needs))
    if needs.pytest_9_only and (_pytest_major(supply) or 9) < 9:
        needs = gather_needs(suite, _pytest_major(supply))
        supply = live.look(python, env, _names(needs))
    supply = replace(supply, packages=(*reversed(promised), *supply.packages), listed=(*listed, *supply.listed))
    # What seems absent is tried last all the same, because an earlier import may have extended the path.
    required = sorted(
        (need for need in needs.imports if need.required), key=lambda need: need.name not in supply.importable
    )
    failures = _failures(python, env, needs, required, promised, remember)
    failed = {failure.module.partition('.')[0] for failure in failures}
    found = {need.name for need in required if need.modules and need.name not in failed}
    if promised:  # what is still to be built may mend any other failure
        failures = [
            f for f in failures if f.missing and not any(p.brings(f.missing.partition('.')[0]) for p in promised)
        ]
    present = tuple(failure for failure in failures if failure.module.partition('.')[0] in supply.importable)
    supply = replace(supply, failures=present, importable=supply.importable | found)
    return _judged(needs, supply, catalogue, waivers)


def _names(needs: Needs) -> set[str]:
    declared = {canonical(entry.requirement.name).replace('-', '_') for entry in needs.declared}
    return declared | {need.name for need in needs.imports}


def _pytest_major(supply: Supply) -> int | None:
    pytest = supply.named('pytest')
    return next(iter(version_tuple(pytest.version or '')), None) if pytest else None


def _failures(
    python: str,
    env: Mapping[str, str],
    needs: Needs,
    required: Sequence[Need],
    promised: Sequence[Package],
    remember: bool,
) -> list[ImportFailure]:
    """What fails at first is tried again nearer to the real run: in its folder, with the variables that it sets."""
    modules = [module for need in required if not any(p.brings(need.name) for p in promised) for module in need.modules]
    failures = live.try_imports(python, env, modules, needs.paths, remember)
    doubtful = [failure.module for failure in failures if not f'{failure.module}.'.startswith(f'{failure.missing}.')]
    again = live.try_imports(python, {**env, **needs.code_env}, doubtful, needs.paths, cwd=needs.cwd)
    mended = set(doubtful) - {failure.module for failure in again}
    return [failure for failure in failures if failure.module not in mended]


def _judged(needs: Needs, supply: Supply, catalogue: Catalogue, waivers: Mapping[str, str]) -> Checked:
    judgement = judge(needs, supply, catalogue)
    return Checked(tuple(waive(judgement.findings, waivers, needs.complete)), judgement.packages, needs, supply)
