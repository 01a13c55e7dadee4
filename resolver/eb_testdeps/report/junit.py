"""Format a record as JUnit XML. Unlike pytest's own, this also holds the deselected tests and those that never ran."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from eb_testdeps.model.findings import Finding, Trait, errors
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.report.summary import verdict_line, why_deselected
from eb_testdeps.support.text import joined, printable

#: The element inside <testcase> for each outcome that has one.
_OUTCOME_TAGS = {
    'flaky': 'flakyFailure',  # from Maven Surefire, and known to Jenkins and others
    'failed': 'failure',
    'error': 'error',
    'crashed': 'error',
    'timeout': 'error',
    'not-run': 'error',
    'skipped': 'skipped',
    'xfailed': 'skipped',
    'deselected': 'skipped',
}
#: The attributes of <testsuite> that count elements, each with the path of those elements.
_COUNTED_PATHS = {
    'tests': 'testcase',
    'failures': 'testcase/failure',
    'errors': 'testcase/error',
    'skipped': 'testcase/skipped',
}


def record_junit(record: Record) -> str:
    """One test suite, with a test case for each test and for each error that is not about a test."""
    root = Element('testsuites')
    suite = _add_element(root, 'testsuite', name=record.module or record.name, time=record.seconds)
    properties = _add_element(suite, 'properties')
    _add_element(properties, 'property', name='verdict', value=record.verdict)
    _add_element(properties, 'property', name='summary', value=verdict_line(record))

    rule_reasons = record.rule_reasons
    for test in record.tests:
        _add_test(suite, test, rule_reasons)
    # A run that is red for another reason than its tests must be red here too.
    for finding in errors(record.findings):
        if not finding.code.has(Trait.SUMS_UP_TESTS):
            _add_error(suite, finding)

    for attribute, path in _COUNTED_PATHS.items():
        suite.set(attribute, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root).decode()}'


def _add_test(suite: Element, test: TestResult, rule_reasons: dict[str, str]) -> None:
    # The parameters are split off first, since they may hold '::'.
    path, bracket, parameters = test.id.partition('[')
    *parents, function = path.split('::')
    module = test.file.removesuffix('.py').replace('/', '.')
    classname = '.'.join([module, *parents[1:]])
    name = function + bracket + parameters
    if test.group:
        name += f' ({test.group})'

    case = _add_element(suite, 'testcase', classname=classname, name=name, file=test.file, time=test.seconds)
    if test.outcome in _OUTCOME_TAGS:
        message = why_deselected(test, rule_reasons) or test.message or test.outcome
        hints = [f'hint (a guess): {hint}' for hint in test.hints]
        text = joined('\n', test.detail, test.stack, *hints)
        _add_element(case, _OUTCOME_TAGS[test.outcome], text, type=test.outcome, message=message)
    if test.stderr:
        _add_element(case, 'system-err', test.stderr)


def _add_error(suite: Element, finding: Finding) -> None:
    case = _add_element(suite, 'testcase', classname='eb-testdeps', name=finding.code, time=0)
    text = joined('\n', *finding.evidence, finding.fix)
    _add_element(case, 'error', text, type=finding.code, message=finding.message)


def _add_element(parent: Element, tag: str, text: str = '', **attributes: object) -> Element:
    """Add an element, without the characters that XML forbids."""
    element = SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element
