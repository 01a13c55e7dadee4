"""Say what was tested, where and how, in a paragraph of Markdown for someone who was not there."""

from __future__ import annotations

from collections.abc import Iterator

from eb_testdeps.record.model import Record
from eb_testdeps.record.parts import described_gpus
from eb_testdeps.report.markup import prose
from eb_testdeps.report.summary import device_usage
from eb_testdeps.support.text import count, duration, joined, some

_MAX_PATHS = 8


def provenance(record: Record) -> list[str]:
    """The sentences of the paragraph. There are none if the tests never started."""
    if not record.has_reached_tests:
        return []
    return [
        *_source_sentences(record),
        _machine_sentence(record),
        *_gpu_sentences(record),
        *_differences_from_build(record),
    ]


def _source_sentences(record: Record) -> Iterator[str]:
    paths = some(map(prose, record.paths), _MAX_PATHS)
    source = prose(record.source)
    if paths or source:
        sentence = 'The tests are those'
        if paths:
            sentence += f' in {paths}'
        if source:
            sentence += f' of {source}'
        yield f'{sentence}.'
    if imported := record.environment.get('imported'):
        version = prose(imported.get('version') or '')
        path = prose(imported.get('path') or '')
        yield joined(' ', 'They imported', prose(record.name), version, f'from {path}.')


def _machine_sentence(record: Record) -> str:
    environment = record.environment
    place = prose(environment.get('host', ''))
    if processor := prose(joined(', ', environment.get('cpu'), environment.get('arch'))):
        place = joined(' ', place, f'({processor})')

    equipment = []
    if gpus := prose(described_gpus(environment)):
        equipment.append(gpus)
    if python := environment.get('python'):
        equipment.append(f'Python {prose(python)}')
    if pytest := environment.get('pytest'):
        equipment.append(f'pytest {prose(pytest)}')
    if record.worker_count:
        equipment.append(count(record.worker_count, 'worker'))

    sentence = f'They took {duration(record.seconds)}'
    if place:
        sentence += f' on {place}'
    if equipment:
        sentence += f' with {", ".join(equipment)}'
    return f'{sentence}.'


def _gpu_sentences(record: Record) -> Iterator[str]:
    environment = record.environment
    if backend := environment.get('backend'):
        yield joined('; ', f'The backend was {prose(backend)}', device_usage(record)) + '.'
    note = environment.get('gpu_note')
    if environment.get('gpu_build') and note:
        yield f'About GPUs: {prose(note)}.'


def _differences_from_build(record: Record) -> Iterator[str]:
    if record.swapped_modules:
        modules = ', '.join(map(prose, record.swapped_modules))
        yield f'These modules were added or swapped in: {modules}.'
    if 'testopts' in record.selection:
        options = prose(record.selection['testopts']) or 'none'
        yield f"In place of the easyconfig's options, pytest got {options}."
    if record.resumed:
        sentence = 'This resumes a run'
        if started := prose(record.resumed.get('started', '')):
            sentence += f' of {started}'
        if host := prose(record.resumed.get('host', '')):
            sentence += f' on {host}'
        outcomes = count(record.resumed.get('kept', 0), 'outcome')
        yield f'{sentence}, and takes over {outcomes} from it.'
