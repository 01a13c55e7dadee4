"""What was tested, where and how, as a paragraph for someone who was not there."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from eb_testdeps.record.backends import described_gpus
from eb_testdeps.record.model import Record
from eb_testdeps.report.summary import what_tests_saw
from eb_testdeps.words import count, duration, joined, some

_PATHS_SHOWN = 8
#: Marks a name or a path as one.
Quote = Callable[[str], str]


def provenance(record: Record, quote: Quote) -> list[str]:
    """The sentences. Each value from the record has gone through `quote`. Nothing if the tests never started."""
    if not record.runs and not record.tests:
        return []
    return [*_what(record, quote), *_where(record, quote), *_differences(record, quote)]


def _what(record: Record, quote: Quote) -> Iterator[str]:
    paths, source = some(map(quote, record.paths), _PATHS_SHOWN), quote(record.source)
    if paths or source:
        yield joined(' ', 'The tests are those', paths and f'in {paths}', source and f'of {source}') + '.'
    if imported := record.environment.get('imported'):
        version, path = quote(imported.get('version') or ''), quote(imported.get('path') or '')
        yield joined(' ', 'They imported', quote(record.name), version, f'from {path}.')


def _where(record: Record, quote: Quote) -> Iterator[str]:
    facts = record.environment
    processor = quote(joined(', ', facts.get('cpu'), facts.get('arch')))
    place = joined(' ', quote(facts.get('host', '')), processor and f'({processor})')
    versions = {'Python': facts.get('python'), 'pytest': facts.get('pytest')}
    tools = [f'{name} {quote(version)}' for name, version in versions.items() if version]
    workers = count(record.worker_count, 'worker') if record.worker_count else ''
    means = joined(', ', quote(described_gpus(facts)), *tools, workers)
    yield joined(' ', f'They took {duration(record.seconds)}', place and f'on {place}', means and f'with {means}') + '.'
    if backend := facts.get('backend'):
        yield joined('; ', f'The backend was {quote(backend)}', *what_tests_saw(record)) + '.'
    if facts.get('gpu_build') and (note := facts.get('gpu_note')):
        yield f'About GPUs: {quote(note)}.'


def _differences(record: Record, quote: Quote) -> Iterator[str]:
    """How this run is not that of a build."""
    if record.swapped_modules:
        yield f'These modules were added or swapped in: {", ".join(map(quote, record.swapped_modules))}.'
    if 'testopts' in record.selection:
        yield f"In place of the easyconfig's options, pytest got {quote(record.selection['testopts']) or 'none'}."
    if earlier := record.resumed:
        when, host = quote(earlier.get('started', '')), quote(earlier.get('host', ''))
        run = joined(' ', 'This resumes a run', when and f'of {when}', host and f'on {host}')
        yield f'{run}, and takes over {count(earlier.get("kept", 0), "outcome")} from it.'
