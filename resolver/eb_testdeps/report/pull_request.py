"""Format the results of an `eb` session for its test report: a section for the gist, and lines for the comment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from eb_testdeps.record.model import Record
from eb_testdeps.record.parts import described_gpus
from eb_testdeps.report.markdown import record_markdown
from eb_testdeps.report.markup import COMMENT_LIMIT, code, prose
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.support.text import count, joined

_TITLE = 'Tests (eb-testdeps)'
#: GitHub shows a megabyte of a gist, and EasyBuild's own report needs some of that.
_GIST_BYTES = 600_000
_MIN_BYTES_PER_RECORD = 4000
_LINE_WIDTH = 400
#: Room for the last line, which counts the entries that are cut.
_CUT_LINE_BYTES = 100
#: `eb --merge-pr` and bots judge a comment by whether these words are anywhere in it.
_EASYBUILDS_VERDICTS = re.compile('SUCCESS|FAILED')


@dataclass
class BuildResult:
    """What we have to say about the build of one easyconfig."""

    easyconfig: str
    records: list[Record] = field(default_factory=list)
    #: Why we have stopped the build or could not count its tests, where no record says so.
    problems: list[str] = field(default_factory=list)

    @property
    def is_green(self) -> bool:
        return not self.problems and all(record.is_green for record in self.records)


def gist_section(results: Sequence[BuildResult]) -> str:
    """The report of each record, with what was left out and why."""
    record_count = sum(len(result.records) for result in results)
    bytes_per_record = max(_GIST_BYTES // max(record_count, 1), _MIN_BYTES_PER_RECORD)
    entries = []
    for result in _red_first(results):
        for problem in result.problems:
            entries.append(f'{code(result.easyconfig)}: {prose(problem)}\n')
        for record in result.records:
            entries.append(record_markdown(record, min(bytes_per_record, COMMENT_LIMIT)))
    return '\n'.join([f'#### {_TITLE}', '', *_entries_that_fit(entries, _GIST_BYTES), ''])


def comment_section(results: Sequence[BuildResult], max_bytes: int) -> str:
    """One or two lines for each easyconfig, to follow EasyBuild's own comment."""
    entries = [_comment_entry(result) for result in _red_first(results)]
    text = '\n'.join([f'{_TITLE}:', *_entries_that_fit(entries, max_bytes - len(_TITLE))])
    return _EASYBUILDS_VERDICTS.sub(lambda word: word[0].lower(), text)


def _red_first(results: Sequence[BuildResult]) -> list[BuildResult]:
    return sorted(results, key=lambda result: result.is_green)


def _comment_entry(result: BuildResult) -> str:
    """The verdicts of an easyconfig's packages on one line, and the fix for the first red one on the next."""
    records = sorted(result.records, key=lambda record: record.is_green)
    sentences = [*result.problems, *map(_verdict_with_backend, records)]
    shown = sentences[:1]
    for sentence in sentences[1:]:
        if len('; '.join([*shown, sentence])) > _LINE_WIDTH:
            break
        shown.append(sentence)

    entry = f'- {code(result.easyconfig)}: {prose("; ".join(shown), _LINE_WIDTH)}'
    if len(shown) < len(sentences):
        entry += f'; {len(sentences) - len(shown)} more in the full report'
    error = records[0].main_error if records else None
    if error and error.fix:
        entry += f'\n  fix: {prose(error.fix, _LINE_WIDTH)}'
    return entry


def _verdict_with_backend(record: Record) -> str:
    remarks = []
    if backend := record.environment.get('backend'):
        remarks.append(f'backend {backend}')
    if record.environment.get('on_gpu'):
        remarks.append(described_gpus(record.environment))
    line = verdict_line(record)
    if record.was_ignored:
        line = f'ignored: {line}'
    if remarks:
        line += f' ({joined(", ", *remarks)})'
    return line


def _entries_that_fit(entries: Sequence[str], max_bytes: int) -> list[str]:
    """The first entries, and a line that counts the others."""
    free_bytes = max_bytes - _CUT_LINE_BYTES
    for number, entry in enumerate(entries):
        free_bytes -= len(entry.encode()) + 1
        if free_bytes < 0:
            return [*entries[:number], f'- {count(len(entries) - number, "more is", "more are")} cut, for want of room']
    return list(entries)
