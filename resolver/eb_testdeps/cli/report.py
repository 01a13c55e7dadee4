"""Show the record of a run, or merge the shards of one.

RUN is a record, its folder, an installation, the folder that holds the shards, or a module's name.

examples:
  eb-testdeps report $EBROOTJAX
  eb-testdeps report $EBROOTJAX --format markdown
  eb-testdeps report results/shard-* --format html > report.html
"""

from __future__ import annotations

import argparse
from collections.abc import Callable

from eb_testdeps.cli import common
from eb_testdeps.cli.common import locate_runs
from eb_testdeps.record.model import Record
from eb_testdeps.report.html import record_html
from eb_testdeps.report.junit import record_junit
from eb_testdeps.report.markdown import record_markdown
from eb_testdeps.report.text import record_text
from eb_testdeps.retest.runs import open_run

#: The values of --format, for `report` and `test`.
FORMATTERS: dict[str, Callable[[Record], str]] = {
    'text': record_text,
    'json': Record.dumps,
    'markdown': record_markdown,
    'junit': record_junit,
    'html': record_html,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('runs', metavar='RUN', nargs='+')
    common.add_format(parser, list(FORMATTERS))


def print_record(record: Record, format: str) -> int:
    """Print a record, and return the exit status for it."""
    print(FORMATTERS[format](record).rstrip('\n'))
    return 0 if record.is_green else 1


def run(options: argparse.Namespace) -> int:
    """Print the record, and return the exit status."""
    return print_record(open_run(locate_runs(options.runs)), options.format)
