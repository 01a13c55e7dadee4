"""What `convert` and `check --fix` share: print a diff, and write only when asked."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from eb_testdeps.cli import common
from eb_testdeps.edit.dependencies import add_dependencies
from eb_testdeps.edit.document import Document
from eb_testdeps.files import read_bytes, write_atomically
from eb_testdeps.findings import ERROR, Code, Finding, errors
from eb_testdeps.report.markdown import findings_markdown
from eb_testdeps.report.markup import block
from eb_testdeps.report.text import findings_text


def finish(document: Document, findings: Sequence[Finding], options: argparse.Namespace) -> None:
    diff = document.diff()
    written = bool(diff and options.write)
    if written:
        write_atomically(Path(document.path), document.result())
    if options.format == 'json':
        common.print_json(findings=[finding.to_json() for finding in findings], diff=diff, written=written)
    elif options.format == 'markdown':
        print('\n\n'.join(filter(None, [diff and block(diff), findings_markdown(findings)])))
    else:
        print(diff, end='', flush=True)
        state = (
            f'wrote {document.path}' if written else 'pass --write to change the file' if diff else 'nothing to change'
        )
        print('\n'.join(filter(None, [findings_text(findings), state])), file=sys.stderr)


def fix_easyconfig(path: str, findings: Sequence[Finding], options: argparse.Namespace) -> int:
    document = Document(path, read_bytes(path))
    fixed = [
        f for f in findings if f.entry and (f.severity == ERROR or options.optional and f.code == Code.MISSING_OPTIONAL)
    ]
    for parameter in ('builddependencies', 'dependencies'):
        entries: dict[str, list[str]] = {}
        for finding in (finding for finding in fixed if finding.parameter == parameter):
            entries.setdefault(finding.entry or '', []).append(finding.package or '')
        if entries:
            add_dependencies(
                document, parameter, {entry: f'the tests need {", ".join(names)}' for entry, names in entries.items()}
            )
    left = [finding for finding in errors(findings) if finding not in fixed or not options.write]
    finish(document, left, options)
    return 1 if left else 0
