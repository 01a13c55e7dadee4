"""`update`: edit an easyconfig according to the results of runs of its tests."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.eb.commands.editor import CannotEdit, Editor
from eb_testdeps.eb.commands.parameter_editor import ParameterEditor
from eb_testdeps.eb.commands.stock_editor import StockEditor
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.edit.changes import (
    Change,
    FixStaleRule,
    SetDependency,
)
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.failures import failures_in
from eb_testdeps.edit.first_tests import propose_first_tests
from eb_testdeps.edit.proposals import UpdateInput, propose_changes
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, ranked
from eb_testdeps.model.hints import ONE_VERSION_RULE
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.model.settings import SANITY_CHECK
from eb_testdeps.record.model import Record
from eb_testdeps.support.errors import InputError, errors_prefixed_with
from eb_testdeps.support.files import read_bytes
from eb_testdeps.support.text import count, did_you_mean, some

#: Looking for a similar id is slow, so only this many failed tests are compared with a mistyped `--deselect`.
_MAX_IDS_TO_SUGGEST_FROM = 2000


def update_easyconfig(
    path: str, runs: Mapping[str, Record], deselects: Mapping[str, str], env: Mapping[str, str]
) -> tuple[Document, list[Finding]]:
    """Return the edited easyconfig, which is not written yet, and findings on what was and was not changed.

    `runs` is keyed by each run's name on the command line. `deselects` maps each id to deselect to its reason.
    """
    easyconfig = Easyconfig.read(path)
    all_runs = list(runs.values())
    # The tests of the sanity check have a command of their own.
    runs_by_command: dict[tuple[str, bool], list[Record]] = {}
    for run_name, run in runs.items():
        with errors_prefixed_with(run_name):
            key = (_tested_package(run, easyconfig), run.step == SANITY_CHECK)
            runs_by_command.setdefault(key, []).append(run)

    findings: list[Finding] = []
    for rule_id in deselects:
        findings += _check_deselect(rule_id, all_runs)

    document = Document(path, read_bytes(path))
    swapped_entries = _entries_of_swapped_modules(all_runs, env)
    for (package, is_sanity_check), package_runs in runs_by_command.items():
        is_stock = easyconfig.is_stock or is_sanity_check
        editor = StockEditor(document, package, package_runs) if is_stock else ParameterEditor(document, package)
        catalogue = easyconfig.catalogue(easyconfig.dependency_versions.get('Python'))
        with errors_prefixed_with(path):
            if not editor.target.has_command and not is_sanity_check:
                findings += _add_first_tests(editor, package_runs, catalogue, Site(env))
                if not editor.target.has_command:  # no tests could be added
                    continue
            settings = editor.target.settings()

        given = UpdateInput(
            runs=package_runs,
            settings=settings,
            is_stock=is_stock,
            catalogue=catalogue,
            dependency_lists=editor.dependency_lists(),
            deselects=deselects,
            swapped_entries=swapped_entries,
        )
        proposal = propose_changes(given)
        findings += proposal.findings
        for change in proposal.changes:
            findings += _apply_change(change, editor, package_runs, catalogue)

    findings += _notes_for_user(all_runs, swapped_entries)
    return document, ranked(findings)


def _tested_package(run: Record, easyconfig: Easyconfig) -> str:
    """The name of the easyconfig's package that a run has tested.

    A run of another version counts only if it was given another source, as is done before a version bump.
    """
    if run.step == SANITY_CHECK and run.name == easyconfig.name:
        return easyconfig.name
    for target in easyconfig.targets:
        is_same_version = run.software_version in ('', target.version) or 'source' in run.selection
        if canonical(target.name) == canonical(run.name) and is_same_version:
            return target.name
    raise InputError(
        f'that run tested {run.name} {run.software_version}, which {easyconfig.file_name} does not install'
    )


def _check_deselect(rule_id: str, runs: Sequence[Record]) -> Iterator[Finding]:
    """Raise InputError if a `--deselect` matches no failure, and warn if it also matches tests that never failed."""
    matches = matcher(rule_id)
    failed_ids = dict.fromkeys(failure.test.id for failure in failures_in(runs))
    if not any(matches(test_id) for test_id in failed_ids):
        suggestion = did_you_mean(rule_id, list(failed_ids)[:_MAX_IDS_TO_SUGGEST_FROM])
        raise InputError(f'--deselect {rule_id}: no such test has failed in these runs{suggestion}')

    passed_ids = []
    for run in runs:
        for test in run.having('passed'):
            if test.id not in failed_ids and matches(test.id):
                passed_ids.append(test.id)
    if passed_ids:
        unique_ids = list(dict.fromkeys(passed_ids))
        message = f'--deselect {rule_id} also drops {count(len(unique_ids), "test")} that passed'
        yield Finding(Code.BROAD_DESELECT, WARNING, message, evidence=(some(unique_ids),), fix='name single tests')


def _entries_of_swapped_modules(runs: Sequence[Record], env: Mapping[str, str]) -> dict[str, str]:
    """Map each module that a run was given with `test --with` to its dependency tuple, as Python source."""
    modules: set[str] = set()
    for run in runs:
        modules.update(run.selection.get('modules', ()))
    if not modules:  # reading the site takes time
        return {}
    return {module: recipe.entry for module, recipe in Site(env).recipes if module in modules}


def _add_first_tests(editor: Editor, runs: Sequence[Record], catalogue: Catalogue, site: Site) -> list[Finding]:
    """Give tests to a package that has none. All changes are made or none, since some alone would fail the build."""
    proposal = propose_first_tests(runs)
    findings = []
    try:
        with editor.transaction():
            for change in proposal.changes:
                if isinstance(change, SetDependency):
                    _refuse_higher_toolchain(change, catalogue, site)
                findings += editor.apply(change)
    except InputError as error:
        return [_refusal(change, error)]
    return findings + proposal.findings


def _refuse_higher_toolchain(change: SetDependency, catalogue: Catalogue, site: Site) -> None:
    """`test` can load any module of the generation, but a build only those of its own toolchain and subtoolchains."""
    recipes = [recipe for _, recipe in site.recipes if recipe.entry == change.entry]
    if recipes and not any(catalogue.could_load(recipe) for recipe in recipes):
        raise InputError(f'that needs the toolchain {"/".join(recipes[0].toolchain)}')


def _apply_change(change: Change, editor: Editor, runs: Sequence[Record], catalogue: Catalogue) -> list[Finding]:
    """Make a change. The findings say what was done, or why the change is left to the user."""
    try:
        if isinstance(change, SetDependency):
            _refuse_conflict(change, editor, runs)
        findings = editor.apply(change)
    except InputError as error:
        return [_refusal(change, error)]
    if findings and isinstance(change, SetDependency):
        usual_version = catalogue.other_version(change.name, change.version)
        if usual_version:
            message = f'{change.entry} is for your site alone: there is {usual_version} too, and {ONE_VERSION_RULE}'
            fix = 'for a pull request, patch the tests, or pass --deselect and --reason'
            findings.append(Finding(Code.UPDATED, WARNING, message, fix=fix))
    return findings


def _refusal(change: Change, error: InputError) -> Finding:
    fix = None
    if isinstance(error, CannotEdit):
        fix = error.fix
    elif isinstance(change, SetDependency):
        fix = f'put {change.entry} into {change.parameter}'
    # A stale rule does not fail the build.
    severity = NOTE if isinstance(change, FixStaleRule) else ERROR
    return Finding(Code.NOT_UPDATED, severity, f'cannot {change}: {error}', fix=fix)


def _refuse_conflict(change: SetDependency, editor: Editor, runs: Sequence[Record]) -> None:
    """Raise InputError if another version is an indirect dependency, because a module tool loads only one version."""
    name, version, *_ = change.as_tuple()
    if name in editor.dependency_lists():
        return
    for run in runs:
        if run.swapped_modules:  # such a run does not show what the easyconfig loads
            continue
        for module in run.environment.get('modules', ()):
            if without_version(module) == name and not module.startswith(f'{name}/{version}'):
                raise InputError(f'another dependency loads {module}')


def _notes_for_user(runs: Sequence[Record], swapped_entries: Mapping[str, str]) -> Iterator[Finding]:
    """Yield notes on the possible changes that only the user can decide on."""
    for run in runs:
        yield from run.findings_with(Code.RULE_CAN_GO)
        for module in run.selection.get('modules', ()):
            if module not in swapped_entries:
                yield Finding(Code.NOT_UPDATED, NOTE, f'a run had --with {module}, whose easyconfig is not found')
