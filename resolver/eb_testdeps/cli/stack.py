"""Show the runs of many modules on one page, and what has changed since an earlier run.

FOLDER is the output of `test --all` or `test --dependents`, that of EB_TESTDEPS_REPORT_DIR (the default), or any folder
with records in or below it. For each package, the latest run of its whole suite counts, or else the latest of a
part. A later sample replaces a whole run only if the sample has failed, and a run with --with or --source counts only
if there is no other. A bundle has the worst verdict of its packages.

  key in the JSON     holds
  verdict, counts     the worst verdict, and how many modules have each
  modules             each module's verdict, with its packages and their records
  shared_causes       each message with which several modules fail
  missing             the missing packages; first the one that would let the most suites run
  regressions         tests that had passed in EARLIER and no longer do, with what differs between the runs
  mended, new, gone   modules that pass now, are new, or are gone
  problems            unreadable records and missing shards; the stack is then never green

examples:
  eb-testdeps stack tonight
  eb-testdeps stack tonight last-week --format html > stack.html
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from eb_testdeps.cli import common
from eb_testdeps.record.stack import Stack
from eb_testdeps.report.html import stack_html
from eb_testdeps.report.stack import stack_json, stack_markdown, stack_text
from eb_testdeps.retest.stack.reading import read_stack
from eb_testdeps.support.errors import InputError

_FORMATTERS = {'text': stack_text, 'markdown': stack_markdown, 'html': stack_html}
FORMATS = (*_FORMATTERS, 'json')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('folder', metavar='FOLDER', nargs='?')
    parser.add_argument('earlier', metavar='EARLIER', nargs='?', type=Path, help='such a folder, to compare with')
    common.add_format(parser, FORMATS)


def print_stack(stack: Stack, format: str) -> int:
    """Print a stack, and return the exit status for it."""
    if format == 'json':
        common.print_json(**stack_json(stack))
    else:
        print(_FORMATTERS[format](stack).rstrip('\n'))
    return 0 if stack.is_green else 1


def run(options: argparse.Namespace) -> int:
    """Print the stack, and return the exit status."""
    folder = options.folder or os.environ.get('EB_TESTDEPS_REPORT_DIR')
    if not folder:
        raise InputError('name a FOLDER, or set EB_TESTDEPS_REPORT_DIR')
    return print_stack(read_stack([Path(folder)], options.earlier), options.format)
