"""Sum up the failures in the output of one test call, by their errors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.error_fixes import ErrorFixes, unknown_to_pytest
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.facts import RunnerOutput
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.hints import missing_module
from eb_testdeps.support.text import count, some

_CAUSES_SHOWN = 5
_TESTS_SHOWN = 5


class _Cause(NamedTuple):
    """An error, and how many of the failures in the log have it."""

    message: str
    failures: int


def failures_finding(output: RunnerOutput, remarks: Sequence[str], catalogue: Callable[[], Catalogue]) -> Finding:
    """One error that names the commonest cause. `remarks` go at the end of its evidence."""
    causes = _causes(output)
    total = output.failures
    if not total:
        total = max(sum(cause.failures for cause in causes), len(output.failed_tests))
    in_collection = output.interrupted or (output.collection_errors > 0 and not output.count('failed'))
    code = Code.COLLECTION_FAILED if in_collection else Code.TESTS_FAILED
    headline = _headline(output, total, in_collection)

    evidence = _cause_lines(causes)
    tests = list(output.failed_tests) or output.headings
    if tests and not in_collection:
        evidence.append(f'such as {some(tests, _TESTS_SHOWN)}')
    evidence += remarks
    if not causes:
        return Finding(code, ERROR, headline, evidence=tuple(evidence))

    error = causes[0].message
    module = missing_module(error)
    if module:
        easyconfigs = catalogue()
        package = easyconfigs.distribution_of(module) or module
        fix = easyconfigs.fix(package, module, SpecifierSet())
        message = f'{headline}; {package} is missing (import {module})'
        if total > 1:
            message += f' in {_share_of_commonest(causes, total)}'
        return Finding(
            Code.MISSING_REQUIRED, ERROR, message, package, evidence=tuple(evidence), fix=fix.text, entry=fix.entry
        )

    if total > 1:
        headline += f', {_share_of_commonest(causes, total)}'
    if len(causes) == 1:
        del evidence[0]  # the message names that cause already
    fix_text = plugin_fix(error, catalogue)
    return Finding(code, ERROR, f'{headline} with: {error}', evidence=tuple(evidence), fix=fix_text)


def plugin_fix(error: str, catalogue: Callable[[], Catalogue]) -> str | None:
    """How to get the pytest plugin that an error asks for, if it does. Only then is the slow `catalogue` called."""
    if not unknown_to_pytest(error):
        return None
    return ErrorFixes(catalogue()).for_error(error)


def _causes(output: RunnerOutput) -> list[_Cause]:
    """The errors in the tracebacks, or else those in the short summary; the commonest first."""
    counter = output.causes or _merge_truncated(output.short_causes)
    return [_Cause(output.examples[key], failures) for key, failures in counter.most_common()]


def _merge_truncated(causes: Counter[str]) -> Counter[str]:
    """Count each message that pytest has cut at the terminal's width as the commonest one that starts like it."""
    merged: Counter[str] = Counter()
    for key in _whole_and_long_first(causes):
        merged_key = key
        if key.endswith('...'):
            for candidate, _ in merged.most_common():
                if candidate.startswith(key.removesuffix('...')):
                    merged_key = candidate
                    break
        merged[merged_key] += causes[key]
    return merged


def _whole_and_long_first(messages: Iterable[str]) -> list[str]:
    return sorted(messages, key=lambda message: (message.endswith('...'), -len(message)))


def _headline(output: RunnerOutput, total: int, in_collection: bool) -> str:
    if output.conftest_failed:
        return 'a conftest.py could not be imported'
    headline = count(total, 'collection error') if in_collection else f'{count(total, "test")} failed'
    if not output.counts:
        return f'at least {headline}'
    return headline


def _share_of_commonest(causes: Sequence[_Cause], total: int) -> str:
    """How many of the failures have the first cause, in words. A log that is cut short shows only some of `total`."""
    commonest = causes[0].failures
    shown = sum(cause.failures for cause in causes)
    if len(causes) > 1:
        if shown < total:
            return f'{commonest:,} of the {shown:,} that the log shows'
        return f'{commonest:,}'
    share = f'all {shown:,}' if shown > 1 else 'the one'
    if shown < total:
        return f'{share} that the log shows'
    return share


def _cause_lines(causes: Sequence[_Cause]) -> list[str]:
    lines = [f'{cause.failures:,} x {cause.message}' for cause in causes[:_CAUSES_SHOWN]]
    if len(causes) > _CAUSES_SHOWN:
        lines.append(f'and {count(len(causes) - _CAUSES_SHOWN, "more cause")}')
    return lines
