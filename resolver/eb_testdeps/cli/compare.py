"""Set runs side by side: what newly fails, skips or has vanished, and which modules and variables differ.

Each later RUN is compared with the first. RUN is as for `report`; or a log, or a part of one, as for `explain`. A log
names only what has failed, so with logs the result is a table of the failures: `-` means that a test has not failed in
that run, and `?` that the log does not tell.

Of several red runs, the one that ended first is marked "failed first".

examples:
  eb-testdeps compare $EBROOTJAX after-driver-update/
  eb-testdeps compare cpu/ a100/ h100/ --format markdown
  eb-testdeps compare a100.log v100.log
"""

from __future__ import annotations

import argparse
from pathlib import Path

from eb_testdeps.cli import common
from eb_testdeps.cli.common import locate_runs
from eb_testdeps.explain.as_run import is_log, run_of_log
from eb_testdeps.record.comparison import compare
from eb_testdeps.record.model import Record
from eb_testdeps.report.compare import comparison_json, comparison_markdown, comparison_text
from eb_testdeps.retest.runs import open_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('first', metavar='RUN')
    parser.add_argument('others', metavar='RUN', nargs='+')
    common.add_format(parser)


def run(options: argparse.Namespace) -> int:
    """Print the comparison. The exit status is 0 if all runs are green."""
    names = [options.first, *options.others]
    runs = []
    for name, path in zip(names, locate_runs(names)):
        runs.append((str(Path(name)), _open_run_or_log(path)))
    comparison = compare(runs)
    if options.format == 'json':
        common.print_json(**comparison_json(comparison))
    elif options.format == 'markdown':
        print(comparison_markdown(comparison))
    else:
        print(comparison_text(comparison))
    are_green = all(column.record.is_green for column in comparison.columns)
    return 0 if are_green else 1


def _open_run_or_log(path: Path) -> Record:
    if is_log(path):
        return run_of_log(path)
    return open_run([path])
