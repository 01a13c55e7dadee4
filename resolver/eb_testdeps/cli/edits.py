"""What `convert`, `update` and `check --fix` share: print a diff, and write only when asked."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from eb_testdeps.cli import common
from eb_testdeps.edit.document import Document
from eb_testdeps.model.findings import Finding
from eb_testdeps.report.markdown import findings_markdown
from eb_testdeps.report.markup import block
from eb_testdeps.report.text import findings_text
from eb_testdeps.support.files import write_atomically
from eb_testdeps.support.text import joined


def finish(document: Document, findings: Sequence[Finding], options: argparse.Namespace) -> None:
    """Write the edits if --write is given, and print them. As text, only the diff goes to standard output."""
    diff = document.diff()
    written = bool(diff and options.write)
    if written:
        write_atomically(Path(document.path), document.result())
    if options.format == 'json':
        common.print_json(findings=[finding.to_json() for finding in findings], diff=diff, written=written)
    elif options.format == 'markdown':
        print(joined('\n\n', diff and block(diff), findings_markdown(findings)))
    else:
        print(diff, end='', flush=True)
        state = 'pass --write to change the file' if diff else 'nothing to change'
        common.say(joined('\n', findings_text(findings), f'wrote {document.path}' if written else state))
