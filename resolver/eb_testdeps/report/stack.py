"""A stack as text, Markdown or JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from eb_testdeps.record.model import PASSED
from eb_testdeps.record.stack import MissingPackage, ModuleResult, PackageChange, PackageRun, Stack
from eb_testdeps.report.markup import COMMENT_LIMIT, Section, code, folded, prose, table_section
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.support.text import count, joined, one_line, some

_WIDTH = 300
_NAMES_SHOWN = 6


def tally_line(stack: Stack) -> str:
    """As in '20 modules: 1 failed, 19 passed; 1 regression'."""
    counts = ', '.join(f'{number:,} {verdict}' for verdict, number in stack.counts.items() if number)
    samples = sum(any(run.is_sample for run in result.runs) for result in stack.modules)
    sampled = f'{samples:,} by a sample of their tests' if samples else ''
    regressions = '' if stack.changes is None else count(len(stack.regressions), 'regression')
    unreadable = count(len(stack.problems), 'missing or unreadable part') if stack.problems else ''
    return joined('; ', joined(': ', count(len(stack.modules), 'module'), counts), sampled, regressions, unreadable)


def other_changes(stack: Stack) -> list[tuple[str, list[str]]]:
    """The modules that have changed otherwise than for the worse, by the words for that."""
    kinds = {'passing now': stack.mended, 'new in this run': stack.new_modules, 'not in this run': stack.gone_modules}
    return [(what, modules) for what, modules in kinds.items() if modules]


def stack_text(stack: Stack) -> str:
    """The modules from the best to the worst, then what they share and what has changed, and last the tally."""
    by_verdict = sorted(stack.modules, key=lambda result: -list(stack.counts).index(result.verdict))
    sections = {
        'missing or unreadable:': list(stack.problems),
        'shared causes:': list(_shared_lines(stack)),
        'missing packages:': [line for each in stack.missing_packages for line in _missing_lines(each)],
        'regressions:': [line for change in stack.regressions for line in _regression_lines(change, stack)],
        'other changes:': [f'{what}: {some(modules, _NAMES_SHOWN)}' for what, modules in other_changes(stack)],
    }
    lines = [line for result in by_verdict for line in _module_lines(result, stack)]
    for title, entries in sections.items():
        lines += ['', title, *(f'  {entry}' for entry in entries)] if entries else []
    return '\n'.join([*map(_clean, lines), '', tally_line(stack)])


def _clean(line: str) -> str:
    return line[: len(line) - len(line.lstrip(' '))] + one_line(line, _WIDTH)


def _module_lines(result: ModuleResult, stack: Stack) -> Iterator[str]:
    """A bundle gets a further line for each package that is not green, unless all have one error."""
    is_one_line = len(result.runs) == 1 or _have_one_error(result.runs)
    yield f'{result.verdict:<10} {result.module}: {_brief(result.runs[0], stack) if is_one_line else _summary(result)}'
    if not is_one_line:
        yield from (f'{"":<12} {_brief(run, stack)}' for run in result.runs if not run.is_green)


def _have_one_error(runs: Sequence[PackageRun]) -> bool:
    """As when the module cannot be loaded."""
    errors = {run.main_error.message if run.main_error else None for run in runs}
    return len(errors) == 1 and None not in errors and not any(run.has_reached_tests for run in runs)


def _summary(result: ModuleResult) -> str:
    if len(result.runs) == 1:
        return verdict_line(result.runs[0])
    counted = Counter(run.verdict for run in result.runs)
    return f'of {len(result.runs):,} packages, ' + ', '.join(f'{number:,} {word}' for word, number in counted.items())


def _brief(run: PackageRun, stack: Stack) -> str:
    """Its verdict's line; or, so that a shared cause stands once, the number of that."""
    number = stack.shared_cause_of(run)
    if number is None:
        return verdict_line(run)
    tests = sum(run.causes.values())
    return joined(
        ' ', f'{run.name} tests FAILED by shared cause {number}', f'({count(tests, "test")})' if tests else ''
    )


def _shared_lines(stack: Stack) -> Iterator[str]:
    for number, cause in enumerate(stack.shared_causes, 1):
        yield f'{number}. {cause.message}'
        yield f'   in {count(len(cause.modules), "module")}: {some(cause.modules, _NAMES_SHOWN)}'


def _suites(runs: Sequence[PackageRun]) -> list[str]:
    """Each by its module; a package of a bundle by its own name as well."""
    return [run.module if run.name in run.module.split('/') else f'{run.module} ({run.name})' for run in runs]


def _missing_lines(missing: MissingPackage) -> Iterator[str]:
    unlocks, helps = _suites(missing.unlocks), _suites(missing.helps)
    alone = f'alone would unlock {count(len(unlocks), "suite")} ({some(unlocks)})' if unlocks else ''
    also = f'is one of several that {count(len(helps), "suite")} would need ({some(helps)})' if helps else ''
    yield f'{missing.finding.package} {joined(", and ", alone, also)}'
    if missing.finding.fix:
        yield f'  fix: {missing.finding.fix}'


def _regression_lines(change: PackageChange, stack: Stack) -> Iterator[str]:
    yield f'{change.module}, which had {_as_it_was(change)}: {_brief(change.now, stack) if change.now else ""}'
    if change.broken_tests:
        yield f'  had passed: {some(change.broken_tests)}'
    if change.differences is not None:
        yield f'  differs: {some(change.differences, _NAMES_SHOWN) or "no module, and no driver"}'


def _as_it_was(change: PackageChange) -> str:
    return 'passed' if change.was == PASSED else 'passed in part'


def stack_markdown(stack: Stack) -> str:
    """The tally, with the rest folded away, within the size of a GitHub comment."""
    regressions, causes, missing = stack.regressions, stack.shared_causes, stack.missing_packages
    top = f'**{tally_line(stack)}**\n\n'
    changed = [[each['module'], each['line'], some(each['differences'], _NAMES_SHOWN)] for each in _regressions(stack)]
    sections = [
        Section('Missing or unreadable', [f'- {code(problem)}' for problem in stack.problems]),
        table_section(f'Regressions ({len(regressions):,})', ['module', 'now', 'what differs'], changed),
        Section('Other changes', [f'- {what}: {prose(some(modules, 20))}' for what, modules in other_changes(stack)]),
        table_section(
            f'Shared causes ({len(causes):,})',
            ['number', 'cause', 'modules'],
            [[number, cause.message, some(cause.modules, _NAMES_SHOWN)] for number, cause in enumerate(causes, 1)],
        ),
        table_section(
            f'Missing packages ({len(missing):,})',
            ['package', 'suites that it would unlock', 'others that need it', 'fix'],
            [[each.finding.package, len(each.unlocks), len(each.helps), each.finding.fix or ''] for each in missing],
        ),
        *(_verdict_section(verdict, stack) for verdict in stack.counts),
    ]
    return top + folded(sections, COMMENT_LIMIT - len(top))


def _verdict_section(verdict: str, stack: Stack) -> Section:
    rows = []
    for result in (result for result in stack.modules if result.verdict == verdict):
        shown = result.runs[:1] if _have_one_error(result.runs) else [run for run in result.runs if not run.is_green]
        rows += [[result.module, _brief(run, stack)] for run in shown] or [[result.module, _summary(result)]]
    return table_section(f'{verdict.capitalize()} ({stack.counts[verdict]:,})', ['module', 'result'], rows)


def stack_json(stack: Stack) -> dict[str, Any]:
    """All of it, without the number of the schema."""
    return {
        'verdict': stack.verdict,
        'counts': stack.counts,
        'modules': [
            {
                'module': result.module,
                'verdict': result.verdict,
                'line': _summary(result),
                'packages': list(map(_package, result.runs)),
            }
            for result in stack.modules
        ],
        'shared_causes': [{'message': cause.message, 'modules': list(cause.modules)} for cause in stack.shared_causes],
        'missing': [
            {
                'package': each.finding.package,
                'entry': each.finding.entry,
                'fix': each.finding.fix,
                'unlocks': _suites(each.unlocks),
                'also_needed_by': _suites(each.helps),
            }
            for each in stack.missing_packages
        ],
        'regressions': _regressions(stack),
        'mended': stack.mended,
        'new': stack.new_modules,
        'gone': stack.gone_modules,
        'problems': list(stack.problems),
    }


def _package(run: PackageRun) -> dict[str, Any]:
    return {
        'name': run.name,
        'verdict': run.verdict,
        'line': verdict_line(run),
        'fix': run.main_error.fix if run.main_error else None,
        'sample': run.selection.get('sample'),
        'counts': {outcome: number for outcome, number in run.counts.items() if number},
        'record': run.place,
    }


def _regressions(stack: Stack) -> list[dict[str, Any]]:
    return [
        {
            'module': change.module,
            'name': change.name,
            'was': change.was,
            'verdict': change.now.verdict,
            'line': verdict_line(change.now),
            'tests': list(change.broken_tests),
            'differences': list(change.differences or ()),
        }
        for change in stack.regressions
        if change.now
    ]
