"""The diagnoses of a triaged run, as text and as Markdown."""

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

_TESTS_SHOWN = 5


@dataclass(frozen=True)
class _Entry:
    """The tests of which the same is to be said."""

    first: Diagnosis
    labels: list[str]
    #: The error of real failures, which is all that is known of their cause.
    error: str


def fix_for(diagnosis: Diagnosis) -> str:
    """What to do about a failure of that kind, with our parameters."""
    fixes = {
        FLAKY: 'set test_retries',
        ORDER: f'add {some(diagnosis.after) if diagnosis.through_files else "it"} to isolated_tests',
        PARALLEL: 'add --dist loadfile to testopts' if diagnosis.needs else 'add it to isolated_tests',
        ENVIRONMENT: f'unset {some(diagnosis.variables)}, in the shell or in test_env, unless the tests should have it',
        DEPENDENCY: f'depend on {diagnosis.entry}',
        REAL: 'patch it; or, if the failure does no harm, pass --deselect and --reason to `eb-testdeps update`',
    }
    return fixes.get(diagnosis.kind, '')


def _fix_in(record: Record, diagnosis: Diagnosis) -> str:
    """The fix in the terms of the record's easyblock. `update` can give ours to a recipe that calls pytest."""
    if diagnosis.kind == REAL and (fix := _fix_for_missing_module(record, diagnosis)):
        return fix
    if record.has_our_parameters or diagnosis.kind in (DEPENDENCY, UNKNOWN):
        return fix_for(diagnosis)
    if diagnosis.kind == ENVIRONMENT:
        return f'unset {some(diagnosis.variables)} before the tests, unless they should have it'
    if record.step == OWN or not as_written((record.shell_run or {}).get('command', '')).calls:
        return 'mend it, or skip it, with a patch'
    if diagnosis.kind == REAL or diagnosis.needs:
        return fix_for(diagnosis)
    return f'let `eb-testdeps update` have it {"retried" if diagnosis.kind == FLAKY else "run apart"}'


def _fix_for_missing_module(record: Record, diagnosis: Diagnosis) -> str | None:
    """The run has worked that out already, as it knew the package's name and the site's easyconfigs."""
    tests = [test for test in record.tests if (test.group, test.id) == (diagnosis.group, diagnosis.id)]
    causes = [one_line(test.message) for test in tests if missing_module(test.message)]
    return next((finding.fix for finding in record.findings if finding.cause in causes), None)


def triage_text(record: Record) -> str:
    """Each kind of failure with its tests, its evidence and its fix."""
    lines = [_summary(record)]
    for entry in _entries(record):
        first = entry.first
        lines.append(f'{first.kind}: {some(map(one_line, entry.labels), _TESTS_SHOWN)}')
        details = [entry.error and f'error: {one_line(entry.error)}', first.evidence]
        details.append(first.command and f'to see it: {first.command}')
        fix = _fix_in(record, first)
        details.append(fix and f'fix: {fix}')
        lines += [f'  {printable(detail)}' for detail in details if detail]
    return '\n'.join(lines)


def triage_markdown(record: Record) -> str:
    """The same, for a GitHub comment."""
    return f'**{prose(_summary(record))}**\n\n{folded([triage_section(record)], COMMENT_LIMIT - 1000)}'


def triage_section(record: Record) -> Section:
    """The diagnoses, folded away."""
    items = []
    for entry in _entries(record):
        first = entry.first
        details = [entry.error and code(entry.error), prose(first.evidence, 1000), code(first.command, 2000)]
        fix = _fix_in(record, first)
        details.append(fix and f'fix: {prose(fix)}')
        title = f'- **{prose(first.kind)}:** {some(map(code, entry.labels), _TESTS_SHOWN)}'
        items.append('\n  - '.join([title, *filter(None, details)]))
    return Section(f'Why they fail ({len(record.triage):,})', items)


def _summary(record: Record) -> str:
    if not record.triage:
        return f'{record.name}: no test has failed, so there is nothing to try again'
    kinds = Counter(diagnosis.kind for diagnosis in record.triage)
    told = ', '.join(f'{number:,} {kind}' for kind, number in kinds.items())
    return one_line(f'{record.name}: {count(len(record.triage), "failure")}: {told}')


def _entries(record: Record) -> list[_Entry]:
    entries: dict[tuple[str, ...], _Entry] = {}
    messages = {(test.group, test.id): test.message for test in record.tests}
    for each in record.triage:
        error = messages.get((each.group, each.id), '') if each.kind == REAL else ''
        entry = entries.setdefault((each.kind, each.evidence, error), _Entry(each, [], error))
        entry.labels.append(joined(' ', each.id, each.group and f'({each.group})'))
    return list(entries.values())
