"""Format the results of many modules, a stack, as text, Markdown or JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from eb_testdeps.record.model import PASSED
from eb_testdeps.record.stack import MissingPackage, ModuleResult, PackageRun, Stack
from eb_testdeps.report.markup import COMMENT_LIMIT, Section, code, folded, prose, table_section
from eb_testdeps.report.summary import nonzero_counts, verdict_line
from eb_testdeps.report.text import clip_line, indented
from eb_testdeps.support.text import count, joined, some

_LINE_WIDTH = 300
_MAX_NAMES = 6


def stack_text(stack: Stack) -> str:
    """The modules from the best to the worst, then what they share and what has changed, and last the totals."""
    worst_first = list(stack.counts)
    lines: list[str] = []
    for result in sorted(stack.modules, key=lambda result: worst_first.index(result.verdict), reverse=True):
        lines += _module_lines(result, stack)

    sections = {
        'missing or unreadable:': list(stack.problems),
        'shared causes:': list(_shared_cause_lines(stack)),
        'missing packages:': list(_missing_package_lines(stack)),
        'regressions:': list(_regression_lines(stack)),
        'other changes:': [f'{title}: {some(modules, _MAX_NAMES)}' for title, modules in other_changes(stack)],
    }
    for title, entries in sections.items():
        if entries:
            lines += ['', title, *indented(entries)]
    clipped = [clip_line(line, _LINE_WIDTH) for line in lines]
    return '\n'.join([*clipped, '', totals_line(stack)])


def stack_markdown(stack: Stack) -> str:
    """The totals, with the rest folded away, within the size of a GitHub comment."""
    header = f'**{totals_line(stack)}**\n\n'
    sections = [
        Section('Missing or unreadable', [f'- {code(problem)}' for problem in stack.problems]),
        _regressions_section(stack),
        Section('Other changes', [f'- {title}: {prose(some(modules, 20))}' for title, modules in other_changes(stack)]),
        _shared_causes_section(stack),
        _missing_packages_section(stack),
    ]
    for verdict in stack.counts:
        sections.append(_verdict_section(verdict, stack))
    return header + folded(sections, COMMENT_LIMIT - len(header))


def stack_json(stack: Stack) -> dict[str, Any]:
    """The whole stack as JSON data. The caller adds the number of the schema."""
    return {
        'verdict': stack.verdict,
        'counts': stack.counts,
        'modules': [_module_json(result) for result in stack.modules],
        'shared_causes': [{'message': cause.message, 'modules': list(cause.modules)} for cause in stack.shared_causes],
        'missing': [_missing_package_json(missing) for missing in stack.missing_packages],
        'regressions': _regressions_json(stack),
        'mended': stack.fixed_modules,
        'new': stack.new_modules,
        'gone': stack.gone_modules,
        'problems': list(stack.problems),
    }


def totals_line(stack: Stack) -> str:
    """A line such as '20 modules: 1 failed, 19 passed; 1 regression'."""
    verdicts = ', '.join(f'{number:,} {verdict}' for verdict, number in stack.counts.items() if number)
    parts = [joined(': ', count(len(stack.modules), 'module'), verdicts)]
    sampled = [result for result in stack.modules if _has_sample(result)]
    if sampled:
        parts.append(f'{len(sampled):,} by a sample of their tests')
    if stack.changes is not None:
        parts.append(count(len(stack.regressions), 'regression'))
    if stack.problems:
        parts.append(count(len(stack.problems), 'missing or unreadable part'))
    return '; '.join(parts)


def other_changes(stack: Stack) -> list[tuple[str, list[str]]]:
    """The changes since the earlier run that are no regressions: a title for each kind, and its modules."""
    kinds = {
        'passing now': stack.fixed_modules,
        'new in this run': stack.new_modules,
        'not in this run': stack.gone_modules,
    }
    return [(title, modules) for title, modules in kinds.items() if modules]


# Shared by the formats


def _has_sample(result: ModuleResult) -> bool:
    return any(run.is_sample for run in result.runs)


def _all_stopped_by_same_error(runs: Sequence[PackageRun]) -> bool:
    """Whether one error has kept all packages from starting their tests, as when their module cannot be loaded."""
    messages = set()
    for run in runs:
        error = run.main_error
        if error is None or run.has_reached_tests:
            return False
        messages.add(error.message)
    return len(messages) == 1


def _module_summary(result: ModuleResult) -> str:
    if len(result.runs) == 1:
        return verdict_line(result.runs[0])
    verdicts = Counter(run.verdict for run in result.runs)
    counts = ', '.join(f'{number:,} {verdict}' for verdict, number in verdicts.items())
    return f'of {len(result.runs):,} packages, {counts}'


def _package_summary(run: PackageRun, stack: Stack) -> str:
    """A package's verdict. A shared cause is given by its number, so that its message is printed only once."""
    cause_number = stack.shared_cause_of(run)
    if cause_number is None:
        return verdict_line(run)
    line = f'{run.name} tests FAILED by shared cause {cause_number}'
    failed_tests = sum(run.causes.values())
    if failed_tests:
        line += f' ({count(failed_tests, "test")})'
    return line


def _suite_names(runs: Sequence[PackageRun]) -> list[str]:
    """The module of each run; for a package of a bundle, with the package's name as well."""
    names = []
    for run in runs:
        if run.name in run.module.split('/'):
            names.append(run.module)
        else:
            names.append(f'{run.module} ({run.name})')
    return names


# Text


def _module_lines(result: ModuleResult, stack: Stack) -> Iterator[str]:
    """A line for the module. A bundle gets a further one for each red package, unless all have the same error."""
    prefix = f'{result.verdict:<10} {result.module}'
    if len(result.runs) == 1 or _all_stopped_by_same_error(result.runs):
        yield f'{prefix}: {_package_summary(result.runs[0], stack)}'
        return
    yield f'{prefix}: {_module_summary(result)}'
    for run in result.runs:
        if not run.is_green:
            yield ' ' * 13 + _package_summary(run, stack)


def _shared_cause_lines(stack: Stack) -> Iterator[str]:
    for number, cause in enumerate(stack.shared_causes, 1):
        yield f'{number}. {cause.message}'
        yield f'   in {count(len(cause.modules), "module")}: {some(cause.modules, _MAX_NAMES)}'


def _missing_package_lines(stack: Stack) -> Iterator[str]:
    for missing in stack.missing_packages:
        effects = []
        if suites := _suite_names(missing.unlocks):
            effects.append(f'alone would unlock {count(len(suites), "suite")} ({some(suites)})')
        if suites := _suite_names(missing.helps):
            effects.append(f'is one of several that {count(len(suites), "suite")} would need ({some(suites)})')
        yield f'{missing.finding.package} {", and ".join(effects)}'
        if missing.finding.fix:
            yield f'  fix: {missing.finding.fix}'


def _regression_lines(stack: Stack) -> Iterator[str]:
    for change in stack.regressions:
        before = 'passed' if change.was == PASSED else 'passed in part'
        now = _package_summary(change.now, stack) if change.now else ''
        yield f'{change.module}, which had {before}: {now}'
        if change.broken_tests:
            yield f'  had passed: {some(change.broken_tests)}'
        if change.differences is not None:
            differences = some(change.differences, _MAX_NAMES) or 'no module, and no driver'
            yield f'  differs: {differences}'


# Markdown


def _regressions_section(stack: Stack) -> Section:
    rows = []
    for change in stack.regressions:
        if change.now:
            rows.append([change.module, verdict_line(change.now), some(change.differences or (), _MAX_NAMES)])
    return table_section(f'Regressions ({len(stack.regressions):,})', ['module', 'now', 'what differs'], rows)


def _shared_causes_section(stack: Stack) -> Section:
    rows = []
    for number, cause in enumerate(stack.shared_causes, 1):
        rows.append([number, cause.message, some(cause.modules, _MAX_NAMES)])
    return table_section(f'Shared causes ({len(rows):,})', ['number', 'cause', 'modules'], rows)


def _missing_packages_section(stack: Stack) -> Section:
    titles = ['package', 'suites that it would unlock', 'others that need it', 'fix']
    rows = []
    for missing in stack.missing_packages:
        rows.append([missing.finding.package, len(missing.unlocks), len(missing.helps), missing.finding.fix or ''])
    return table_section(f'Missing packages ({len(rows):,})', titles, rows)


def _verdict_section(verdict: str, stack: Stack) -> Section:
    """The modules with one verdict: a row for each red package, or one row for a module that has none."""
    rows = []
    for result in stack.modules:
        if result.verdict != verdict:
            continue
        if _all_stopped_by_same_error(result.runs):
            runs = result.runs[:1]
        else:
            runs = [run for run in result.runs if not run.is_green]
        for run in runs:
            rows.append([result.module, _package_summary(run, stack)])
        if not runs:
            rows.append([result.module, _module_summary(result)])
    return table_section(f'{verdict.capitalize()} ({stack.counts[verdict]:,})', ['module', 'result'], rows)


# JSON


def _module_json(result: ModuleResult) -> dict[str, Any]:
    return {
        'module': result.module,
        'verdict': result.verdict,
        'line': _module_summary(result),
        'packages': [_package_json(run) for run in result.runs],
    }


def _package_json(run: PackageRun) -> dict[str, Any]:
    return {
        'name': run.name,
        'verdict': run.verdict,
        'line': verdict_line(run),
        'fix': run.main_error.fix if run.main_error else None,
        'sample': run.selection.get('sample'),
        'counts': nonzero_counts(run),
        'record': run.place,
    }


def _missing_package_json(missing: MissingPackage) -> dict[str, Any]:
    return {
        'package': missing.finding.package,
        'entry': missing.finding.entry,
        'fix': missing.finding.fix,
        'unlocks': _suite_names(missing.unlocks),
        'also_needed_by': _suite_names(missing.helps),
    }


def _regressions_json(stack: Stack) -> list[dict[str, Any]]:
    regressions = []
    for change in stack.regressions:
        if change.now is None:
            continue
        regression = {
            'module': change.module,
            'name': change.name,
            'was': change.was,
            'verdict': change.now.verdict,
            'line': verdict_line(change.now),
            'tests': list(change.broken_tests),
            'differences': list(change.differences or ()),
        }
        regressions.append(regression)
    return regressions
