"""Turn what runs teach into edits of their easyconfig."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.eb.commands.editor import Editor
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.edit.changes import DESELECTED, ISOLATED, Change, Dependency, Retries, SetRule, StaleRule
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.failures import failures_in
from eb_testdeps.edit.proposals import Facts, Proposals, first_tests
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, ranked
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.model import Record
from eb_testdeps.support.errors import InputError, about
from eb_testdeps.support.files import read_bytes
from eb_testdeps.support.text import count, did_you_mean, some


def update_easyconfig(
    path: str, runs: Mapping[str, Record], deselects: Mapping[str, str], env: Mapping[str, str]
) -> tuple[Document, list[Finding]]:
    """The edits, which are not written yet; and what is changed and what is not. Each run comes under its name."""
    easyconfig, records = Easyconfig.read(path), list(runs.values())
    by_package: dict[str, list[Record]] = {}
    for name, run in runs.items():
        with about(name):
            by_package.setdefault(_package_of(run, easyconfig), []).append(run)
    findings = [finding for id in deselects for finding in _of_deselect(id, records)]
    document, entries = Document(path, read_bytes(path)), _swapped_in(records, env)
    for package, own in by_package.items():
        editor = Editor(document, package)
        catalogue = easyconfig.catalogue(easyconfig.dependency_versions.get('Python'))
        with about(path):
            if not editor.target.has_command:
                findings += _with_first_tests(editor, own, catalogue, Site(env))
            if not editor.target.has_command:
                continue
            settings = editor.target.settings()
        lessons = Proposals(Facts(own, settings, catalogue, editor.lists(), deselects, entries))
        findings += [*lessons.findings, *(each for change in lessons.changes for each in _made(change, editor, own))]
    return document, ranked([*findings, *_passed_on(records, entries)])


def _with_first_tests(editor: Editor, runs: Sequence[Record], catalogue: Catalogue, site: Site) -> list[Finding]:
    """All of those changes or none, since a part of them would give an easyconfig that fails."""
    changes, findings = first_tests(runs)
    try:
        with editor.whole_or_not_at_all():
            for change in changes:
                if isinstance(change, Dependency):
                    _refuse_higher_toolchain(change, catalogue, site)
                editor.make(change)
    except InputError as error:
        return [Finding(Code.NOT_UPDATED, ERROR, f'cannot {change}: {error}', fix='add the tests by hand')]
    return [*(Finding(Code.UPDATED, NOTE, str(change)) for change in changes), *findings]


def _refuse_higher_toolchain(change: Dependency, catalogue: Catalogue, site: Site) -> None:
    """`test` can load any module of the generation, but a build only those of its own toolchain and below."""
    recipes = [recipe for _, recipe in site.recipes if recipe.entry == change.entry]
    if recipes and not any(map(catalogue.is_usable, recipes)):
        raise InputError(f'that needs the toolchain {"/".join(recipes[0].toolchain)}')


def _package_of(run: Record, easyconfig: Easyconfig) -> str:
    """A run of another version counts only if it was given another source, as before a version bump."""
    for target in easyconfig.targets:
        is_same_version = run.software_version in ('', target.version) or 'source' in run.selection
        if canonical(target.name) == canonical(run.name) and is_same_version:
            return target.name
    raise InputError(
        f'that run tested {run.name} {run.software_version}, which {easyconfig.file_name} does not install'
    )


def _of_deselect(id: str, runs: Sequence[Record]) -> Iterator[Finding]:
    """Raises InputError unless it names a failure, and warns if it names tests that have only passed as well."""
    names, failed = matcher(id), dict.fromkeys(failure.test.id for failure in failures_in(runs))
    if not any(map(names, failed)):
        raise InputError(
            f'--deselect {id}: no such test has failed in these runs{did_you_mean(id, list(failed)[:2000])}'
        )
    passed = dict.fromkeys(test.id for run in runs for test in run.having('passed') if test.id not in failed)
    if dropped := list(filter(names, passed)):
        message = f'--deselect {id} also drops {count(len(dropped), "test")} that passed'
        yield Finding(Code.BROAD_DESELECT, WARNING, message, evidence=(some(dropped),), fix='name single tests')


def _swapped_in(runs: Sequence[Record], env: Mapping[str, str]) -> dict[str, str]:
    """The modules of `test --with`, each as a dependency."""
    modules = {module for run in runs for module in run.selection.get('modules', ())}
    return {module: recipe.entry for module, recipe in Site(env).recipes if module in modules} if modules else {}


def _made(change: Change, editor: Editor, runs: Sequence[Record]) -> Iterator[Finding]:
    """Make a change, and say so; or say why it is left to the user."""
    try:
        if isinstance(change, StaleRule):
            change = _as_parameter(change, editor)
        elif isinstance(change, Dependency):
            _refuse_second_version(change, editor, runs)
        elif isinstance(change, (SetRule, Retries)) and editor.target.settings().shell_string:
            yield from editor.convert()
            yield Finding(Code.UPDATED, NOTE, 'convert runtest, since rules and retries need test_paths')
        if editor.make(change):
            yield Finding(Code.UPDATED, NOTE, str(change))
    except InputError as error:
        severity = NOTE if isinstance(change, StaleRule) else ERROR
        is_unconverted = isinstance(change, (SetRule, Retries)) and editor.target.settings().shell_string
        fix = 'do that by hand'
        if is_unconverted:
            fix = 'make runtest a plain pytest call, and update again; or patch the test'
        yield Finding(Code.NOT_UPDATED, severity, f'cannot {change}: {error}', fix=fix)


def _as_parameter(change: StaleRule, editor: Editor) -> StaleRule:
    """An option of pytest's can be edited only once `convert` has made a rule of it."""
    if change.parameter in (DESELECTED, ISOLATED):
        return change
    if change.id in [rule.id for rule in editor.target.settings().deselected]:
        return replace(change, parameter=DESELECTED)
    raise InputError('it is part of a shell command')


def _refuse_second_version(change: Dependency, editor: Editor, runs: Sequence[Record]) -> None:
    """A module tool loads only one version of a module, so one that another dependency loads cannot be replaced."""
    name, version, *_ = change.value
    as_built = (run for run in runs if not run.swapped_modules)
    for module in (module for run in as_built for module in run.environment.get('modules', ())):
        is_other = without_version(module) == name and not module.startswith(f'{name}/{version}')
        if is_other and name not in editor.lists():
            raise InputError(f'another dependency loads {module}')


def _passed_on(runs: Sequence[Record], entries: Mapping[str, str]) -> Iterator[Finding]:
    """What is for the user to decide."""
    for run in runs:
        yield from (finding for finding in run.findings if finding.code == Code.RULE_CAN_GO)
        for module in (module for module in run.selection.get('modules', ()) if module not in entries):
            yield Finding(Code.NOT_UPDATED, NOTE, f'a run had --with {module}, whose easyconfig is not found')
