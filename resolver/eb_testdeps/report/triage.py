"""Format the diagnoses of `eb-testdeps triage` as text or Markdown, each with its fix."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.settings import OWN
from eb_testdeps.record.diagnosis import DEPENDENCY, ENVIRONMENT, FLAKY, ORDER, PARALLEL, REAL, UNKNOWN, Diagnosis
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
        if fix := _fix_for_easyblock(record, diagnosis):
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
        if fix := _fix_for_easyblock(record, diagnosis):
            details.append(f'fix: {prose(fix)}')
        items.append(joined('\n  - ', title, *details))
    return Section(f'Why they fail ({len(record.triage):,})', items)


def fix_for(diagnosis: Diagnosis) -> str:
    """What to do about a failure in an easyconfig whose easyblock has our parameters. Empty if that is unknown."""
    kind = diagnosis.kind
    if kind == FLAKY:
        return 'set test_retries'
    if kind == ORDER and diagnosis.through_files:
        return f'add {some(diagnosis.after)} to isolated_tests'
    if kind == PARALLEL and diagnosis.needs:
        return 'add --dist loadfile to testopts'
    if kind in (ORDER, PARALLEL):
        return 'add it to isolated_tests'
    if kind == ENVIRONMENT:
        return f'unset {some(diagnosis.variables)}, in the shell or in test_env, unless the tests should have it'
    if kind == DEPENDENCY:
        return f'depend on {diagnosis.entry}'
    if kind == REAL:
        return 'patch it; or, if the failure does no harm, pass --deselect and --reason to `eb-testdeps update`'
    return ''


def _fix_for_easyblock(record: Record, diagnosis: Diagnosis) -> str:
    """What to do about a failure, with the means that the record's easyblock has."""
    if diagnosis.kind == REAL:
        fix = _fix_for_missing_import(record, diagnosis)
        if fix:
            return fix
    if record.has_our_parameters or diagnosis.kind in (DEPENDENCY, UNKNOWN):
        return fix_for(diagnosis)
    if diagnosis.kind == ENVIRONMENT:
        return f'unset {some(diagnosis.variables)} before the tests, unless they should have it'
    if not _runtest_calls_pytest(record):
        return 'write a patch that fixes or skips the test'
    # `eb-testdeps update` can change an easyconfig whose `runtest` calls pytest.
    if diagnosis.kind == REAL or diagnosis.needs:
        return fix_for(diagnosis)
    if diagnosis.kind == FLAKY:
        return 'let `eb-testdeps update` have it retried'
    return 'let `eb-testdeps update` have it run apart'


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
