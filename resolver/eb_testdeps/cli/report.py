"""Draw the record of a run, or merge the shards of one.

RUN is a record, or its folder, or an installation, or the folder that holds the shards.

examples:
  eb-testdeps report $EBROOTJAX
  eb-testdeps report $EBROOTJAX --format markdown
  eb-testdeps report results/shard-* --format html > report.html
"""

from __future__ import annotations

import argparse
from pathlib import Path

from eb_testdeps.cli import common
from eb_testdeps.report.store import open_record, records_in
from eb_testdeps.report.text import record_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('runs', metavar='RUN', nargs='+', type=Path)
    common.add_format(parser)


def run(options: argparse.Namespace) -> int:
    print(record_text(open_record(records_in(options.runs[0])[0])))
    return 0
