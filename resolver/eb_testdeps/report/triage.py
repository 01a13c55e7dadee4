"""Format the diagnoses of `eb-testdeps triage` as text or Markdown, each with its fix."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import without_version
from eb_testdeps.model.settings import OWN
from eb_testdeps.record.diagnosis import DEPENDENCY, ENVIRONMENT, FLAKY, PARALLEL, REAL, UNKNOWN, Diagnosis
from eb_testdeps.record.model import Record
from eb_testdeps.report.markup import COMMENT_LIMIT, Section, code, folded, prose
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.text import count, joined, one_line, printable, some

_MAX_TESTS = 5
#: Room in a GitHub comment for the line above the diagnoses.
_SUMMARY_BYTES = 1000


@dataclass(frozen=True)
class _DiagnosisGroup:
    """The tests that have the same diagnosis."""

    #: The diagnosis of the first test, which stands for all.
    diagnosis: Diagnosis
    labels: list[str]
    #: For real failures, their error message, which is all that is known of their cause. Else empty.
    error: str


def triage_text(record: Record) -> str:
    """Each kind of failure with its tests, its evidence and its fix."""
    lines = [_summary_line(record)]
    for group in _group_diagnoses(record):
        diagnosis = group.diagnosis
        lines.append(f'{diagnosis.kind}: {some(map(one_line, group.labels), _MAX_TESTS)}')
        details = []
        if group.error:
            details.append(f'error: {one_line(group.error)}')
        if diagnosis.evidence:
            details.append(diagnosis.evidence)
        if diagnosis.command:
            details.append(f'to see it: {diagnosis.command}')
        if fix := fix_for(diagnosis, record):
            details.append(f'fix: {fix}')
        for detail in details:
            lines.append(f'  {printable(detail)}')
    return '\n'.join(lines)


def triage_markdown(record: Record) -> str:
    """The diagnoses as a GitHub comment."""
    details = folded([triage_section(record)], COMMENT_LIMIT - _SUMMARY_BYTES)
    return f'**{prose(_summary_line(record))}**\n\n{details}'


def triage_section(record: Record) -> Section:
    """The diagnoses as a section of a GitHub comment."""
    items = []
    for group in _group_diagnoses(record):
        diagnosis = group.diagnosis
        title = f'- **{prose(diagnosis.kind)}:** {some(map(code, group.labels), _MAX_TESTS)}'
        details = [code(group.error), prose(diagnosis.evidence, width=1000), code(diagnosis.command, width=2000)]
        if fix := fix_for(diagnosis, record):
            details.append(f'fix: {prose(fix)}')
        items.append(joined('\n  - ', title, *details))
    return Section(f'Why they fail ({len(record.triage):,})', items)


def fix_for(diagnosis: Diagnosis, record: Record) -> str:
    """What to do about a failure, with the means that the record's easyconfig has. Empty if that is not known."""
    kind = diagnosis.kind
    if kind == UNKNOWN:
        return ''
    if kind == ENVIRONMENT:
        return _fix_for_variables(diagnosis, record)
    if kind == DEPENDENCY and not diagnosis.is_second_version:
        return f'depend on {diagnosis.entry}'
    if kind == REAL and (fix := _fix_for_missing_import(record, diagnosis)):
        return fix

    can_update = record.has_our_parameters or _runtest_calls_pytest(record)
    patch_or_deselect = 'write a patch that fixes or skips the test'
    if can_update:
        patch_or_deselect = (
            'patch it; or, if the failure does no harm, pass --deselect and --reason to `eb-testdeps update`'
        )
    if kind == DEPENDENCY:
        name = without_version(diagnosis.module)
        return (
            f'{patch_or_deselect}. Your site can depend on {diagnosis.entry}, but upstream allows one version of {name}'
        )
    if kind == REAL or not can_update:
        return patch_or_deselect
    if kind == PARALLEL and diagnosis.needs:
        return 'add --dist loadfile to testopts'
    if kind == FLAKY:
        return 'let `eb-testdeps update` have it retried'
    if diagnosis.through_files:
        return f'let `eb-testdeps update` run {some(diagnosis.after)} last'
    return 'let `eb-testdeps update` run it in a process of its own'


def _fix_for_variables(diagnosis: Diagnosis, record: Record) -> str:
    names = some(diagnosis.variables)
    if diagnosis.in_command:
        return f'do not set {names} in runtest or pretestopts, unless other tests need that'
    if record.has_our_parameters:
        return f'unset {names}, in the shell or in test_env, unless the tests should have it'
    return f'unset {names} in pretestopts, unless the tests should have it'


def _runtest_calls_pytest(record: Record) -> bool:
    if record.step == OWN or not record.shell_run:
        return False
    return bool(as_written(record.shell_run.get('command', '')).calls)


def _fix_for_missing_import(record: Record, diagnosis: Diagnosis) -> str | None:
    """The fix that the run has worked out already, since it knew the package's name and the site's easyconfigs."""
    import_errors = []
    for test in record.tests:
        if test.id == diagnosis.id and test.group == diagnosis.group and missing_module(test.message):
            import_errors.append(one_line(test.message))
    for finding in record.findings:
        if finding.cause in import_errors:
            return finding.fix
    return None


def _summary_line(record: Record) -> str:
    if not record.triage:
        return f'{record.name}: no test has failed, so there is nothing to try again'
    kinds = Counter(diagnosis.kind for diagnosis in record.triage)
    counts = ', '.join(f'{number:,} {kind}' for kind, number in kinds.items())
    return one_line(f'{record.name}: {count(len(record.triage), "failure")}: {counts}')


def _group_diagnoses(record: Record) -> list[_DiagnosisGroup]:
    messages = {(test.group, test.id): test.message for test in record.tests}
    groups: dict[tuple[str, str, str], _DiagnosisGroup] = {}
    for diagnosis in record.triage:
        error = ''
        if diagnosis.kind == REAL:
            error = messages.get((diagnosis.group, diagnosis.id), '')
        key = (diagnosis.kind, diagnosis.evidence, error)
        if key not in groups:
            groups[key] = _DiagnosisGroup(diagnosis, labels=[], error=error)
        label = diagnosis.id
        if diagnosis.group:
            label = joined(' ', label, f'({diagnosis.group})')
        groups[key].labels.append(label)
    return list(groups.values())
