"""A record as JUnit XML that, unlike pytest's own, also holds the deselected tests and those that never ran."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from eb_testdeps.model.findings import Trait, errors
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.report.summary import verdict_line, why_deselected
from eb_testdeps.support.text import joined, printable

#: `flakyFailure` is Maven Surefire's element, which Jenkins and others know.
_ELEMENTS = {
    'flaky': 'flakyFailure',
    'failed': 'failure',
    **dict.fromkeys(('error', 'crashed', 'timeout', 'not-run'), 'error'),
    **dict.fromkeys(('skipped', 'xfailed', 'deselected'), 'skipped'),
}


def record_junit(record: Record) -> str:
    """One test suite, with a case for each test and for each error that is not about a test."""
    root = Element('testsuites')
    suite = _add(root, 'testsuite', name=record.module or record.name, time=record.seconds)
    properties = _add(suite, 'properties')
    _add(properties, 'property', name='verdict', value=record.verdict)
    _add(properties, 'property', name='summary', value=verdict_line(record))
    reasons = record.rule_reasons
    for test in record.tests:
        _add_test(suite, test, reasons)
    # A run that is red for another reason than its tests must be red here too.
    for finding in errors(record.findings):
        if not finding.code.has(Trait.SUMS_UP_TESTS):
            case = _add(suite, 'testcase', classname='eb-testdeps', name=finding.code, time=0)
            detail = joined('\n', *finding.evidence, finding.fix)
            _add(case, 'error', detail, type=finding.code, message=finding.message)
    for attribute, tag in (('tests', '.'), ('failures', 'failure'), ('errors', 'error'), ('skipped', 'skipped')):
        suite.set(attribute, str(len(suite.findall(f'testcase/{tag}'))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root).decode()}'


def _add_test(suite: Element, test: TestResult, reasons: dict[str, str]) -> None:
    path, bracket, parameters = test.id.partition('[')
    *owners, name = path.split('::')
    owner = '.'.join([test.file.removesuffix('.py').replace('/', '.'), *owners[1:]])
    name += bracket + parameters
    if test.group:
        name += f' ({test.group})'
    case = _add(suite, 'testcase', classname=owner, name=name, file=test.file, time=test.seconds)
    if test.outcome in _ELEMENTS:
        message = why_deselected(test, reasons) or test.message or test.outcome
        detail = joined('\n', test.detail, test.stack, *(f'hint (a guess): {hint}' for hint in test.hints))
        _add(case, _ELEMENTS[test.outcome], detail, type=test.outcome, message=message)
    if test.stderr:
        _add(case, 'system-err', test.stderr)


def _add(parent: Element, tag: str, text: str = '', **attributes: object) -> Element:
    """Add an element, without the characters that XML forbids."""
    element = SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element
