"""What was tested, where and how, as a paragraph for someone who was not there."""

from __future__ import annotations

from collections.abc import Iterator

from eb_testdeps.record.model import Record
from eb_testdeps.record.parts import described_gpus
from eb_testdeps.report.markup import prose
from eb_testdeps.report.summary import what_tests_saw
from eb_testdeps.support.text import count, duration, joined, some

_PATHS_SHOWN = 8


def provenance(record: Record) -> list[str]:
    """The sentences, as Markdown. Nothing if the tests never started."""
    if not record.has_reached_tests:
        return []
    return [*_what(record), *_where(record), *_differences(record)]


def _what(record: Record) -> Iterator[str]:
    paths, source = some(map(prose, record.paths), _PATHS_SHOWN), prose(record.source)
    if paths or source:
        yield joined(' ', 'The tests are those', paths and f'in {paths}', source and f'of {source}') + '.'
    if imported := record.environment.get('imported'):
        version, path = prose(imported.get('version') or ''), prose(imported.get('path') or '')
        yield joined(' ', 'They imported', prose(record.name), version, f'from {path}.')


def _where(record: Record) -> Iterator[str]:
    facts = record.environment
    processor = prose(joined(', ', facts.get('cpu'), facts.get('arch')))
    place = joined(' ', prose(facts.get('host', '')), processor and f'({processor})')
    versions = {'Python': facts.get('python'), 'pytest': facts.get('pytest')}
    tools = [f'{name} {prose(version)}' for name, version in versions.items() if version]
    workers = count(record.worker_count, 'worker') if record.worker_count else ''
    means = joined(', ', prose(described_gpus(facts)), *tools, workers)
    yield joined(' ', f'They took {duration(record.seconds)}', place and f'on {place}', means and f'with {means}') + '.'
    if backend := facts.get('backend'):
        yield joined('; ', f'The backend was {prose(backend)}', *what_tests_saw(record)) + '.'
    if facts.get('gpu_build') and (note := facts.get('gpu_note')):
        yield f'About GPUs: {prose(note)}.'


def _differences(record: Record) -> Iterator[str]:
    """How this run is not that of a build."""
    if record.swapped_modules:
        yield f'These modules were added or swapped in: {", ".join(map(prose, record.swapped_modules))}.'
    if 'testopts' in record.selection:
        yield f"In place of the easyconfig's options, pytest got {prose(record.selection['testopts']) or 'none'}."
    if earlier := record.resumed:
        when, host = prose(earlier.get('started', '')), prose(earlier.get('host', ''))
        run = joined(' ', 'This resumes a run', when and f'of {when}', host and f'on {host}')
        yield f'{run}, and takes over {count(earlier.get("kept", 0), "outcome")} from it.'
