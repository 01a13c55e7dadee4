"""The failures in one pytest call's output, summed up by cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.error_fixes import ErrorFixes, unknown_to_pytest
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.facts import RunnerOutput
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.model.hints import missing_module
from eb_testdeps.support.text import count, some

_CAUSES_SHOWN = 5
_FIX = 'mend the cause, or deselect the tests with a reason'


def failures_finding(output: RunnerOutput, remarks: Sequence[str], catalogue: Callable[[], Catalogue]) -> Finding:
    """One error that names the commonest cause. `remarks` end its evidence."""
    counted = (output.causes or _uncut(output.short_causes)).most_common()
    causes = [(output.examples[key], number) for key, number in counted]
    numbers = [number for _, number in causes]
    total = output.failures or max(sum(numbers), len(output.failed_tests))
    in_collection = output.interrupted or output.collection_errors > 0 and not output.count('failed')
    code = Code.COLLECTION_FAILED if in_collection else Code.TESTS_FAILED
    tests = [] if in_collection else list(output.failed_tests) or output.headings
    what, evidence = _what(output, total, in_collection), (*_listed(causes, tests), *remarks)
    if not causes:
        return Finding(code, ERROR, what, evidence=evidence, fix=_FIX)
    cause = causes[0][0]
    if module := missing_module(cause):
        known = catalogue()
        name = known.distribution_of(module) or module
        fix = known.fix(name, module, SpecifierSet())
        message = f'{what}; {name} is missing (import {module})'
        if total > 1:
            message += f' in {_share(numbers, total)}'
        return Finding(Code.MISSING_REQUIRED, ERROR, message, name, evidence=evidence, fix=fix.text, entry=fix.entry)
    if total > 1:
        what += f', {_share(numbers, total)}'
    if len(causes) == 1:  # the message has it already
        evidence = evidence[1:]
    return Finding(code, ERROR, f'{what} with: {cause}', evidence=evidence, fix=plugin_fix(cause, catalogue) or _FIX)


def _uncut(causes: Counter[str]) -> Counter[str]:
    """pytest cuts each message at the terminal's width. Such a one counts as the commonest that it is the start of."""
    whole: Counter[str] = Counter()
    for key in sorted(causes, key=lambda key: (key.endswith('...'), -len(key))):
        fitting = (other for other, _ in whole.most_common() if other.startswith(key.removesuffix('...')))
        whole[next(fitting, key) if key.endswith('...') else key] += causes[key]
    return whole


def plugin_fix(error: str, catalogue: Callable[[], Catalogue]) -> str | None:
    """The plugin that an error asks for, and how to get it. Only such an error waits for the easyconfigs."""
    return ErrorFixes(catalogue()).for_error(error) if unknown_to_pytest(error) else None


def _what(output: RunnerOutput, total: int, in_collection: bool) -> str:
    if output.in_conftest:
        return 'a conftest.py could not be imported'
    what = count(total, 'collection error') if in_collection else f'{count(total, "test")} failed'
    return what if output.counts else f'at least {what}'


def _share(numbers: Sequence[int], total: int) -> str:
    """How many of the failures have the first cause. A log that is cut short shows only some of the `total`."""
    shown = sum(numbers)
    if len(numbers) > 1:
        return f'{numbers[0]:,} of the {shown:,} that the log shows' if shown < total else f'{numbers[0]:,}'
    share = f'all {shown:,}' if shown > 1 else 'the one'
    return f'{share} that the log shows' if shown < total else share


def _listed(causes: Sequence[tuple[str, int]], tests: Sequence[str]) -> list[str]:
    lines = [f'{number:,} x {message}' for message, number in causes[:_CAUSES_SHOWN]]
    if len(causes) > _CAUSES_SHOWN:
        lines.append(f'and {count(len(causes) - _CAUSES_SHOWN, "more cause")}')
    if tests:
        lines.append(f'such as {some(tests, 5)}')
    return lines
