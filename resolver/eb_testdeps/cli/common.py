"""What several commands share: options, finding a RUN, and printing findings and diffs."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eb_testdeps.model.findings import Finding, errors
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import write_atomically
from eb_testdeps.support.text import joined

if TYPE_CHECKING:
    from eb_testdeps.edit.document import Document

FORMATS = ('text', 'json', 'markdown')


def add_format(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    parser.add_argument('--format', choices=formats, default='text', help='of the output (default: text)')


def add_easybuild_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that are passed on to EasyBuild."""
    group = parser.add_argument_group("EasyBuild's configuration", 'Its files and EASYBUILD_* variables apply, and:')
    group.add_argument('--robot-paths', metavar='PATHS', help='as for eb')
    group.add_argument('--sourcepath', metavar='PATHS', help='as for eb')
    group.add_argument('--eb', metavar='OPTION', action='append', default=[], help='any other, as --eb=--prefix=/apps')


def easybuild_options(options: argparse.Namespace) -> list[str]:
    """The options that are passed on to EasyBuild, as `eb` takes them."""
    arguments = []
    if options.robot_paths is not None:
        arguments.append(f'--robot-paths={options.robot_paths}')
    if options.sourcepath is not None:
        arguments.append(f'--sourcepath={options.sourcepath}')
    return [*arguments, *options.eb]


def minutes(text: str) -> float:
    """The value of an option that takes a time."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number > 0:
        raise argparse.ArgumentTypeError(f'expected a number of minutes above 0, not {text!r}')
    return number


def option_name(attribute: str) -> str:
    """An option as the user types it."""
    return f'--{attribute.replace("_", "-")}'


def say(text: str) -> None:
    """Print what is no result, such as progress."""
    print(text, file=sys.stderr, flush=True)


def say_next(options: argparse.Namespace, *words: str) -> None:
    """Print the command to type next, with this one's options for EasyBuild."""
    passed_on = [f'--eb={option}' for option in easybuild_options(options)]
    say(f'next: {shlex.join(["eb-testdeps", *words, *passed_on])}')


def print_json(**data: Any) -> None:
    """Print a command's result as JSON, with the number of its schema."""
    print(json.dumps({'schema': 1, **data}, indent=1))


def print_findings(findings: Sequence[Finding], format: str) -> int:
    """Print findings, and return the exit status for them."""
    # These take a while to import, and not every command prints findings.
    from eb_testdeps.report.markdown import findings_markdown
    from eb_testdeps.report.summary import severity_counts
    from eb_testdeps.report.text import findings_text

    if format == 'json':
        print_json(findings=[finding.to_json() for finding in findings])
    elif format == 'markdown':
        print(f'**{severity_counts(findings)}**\n\n{findings_markdown(findings)}')
    else:
        print(joined('\n', findings_text(findings), severity_counts(findings)))
    return 1 if errors(findings) else 0


def locate_run(text: str, env: Mapping[str, str]) -> Path:
    """A path as it is; or else the place of that module's record. EasyBuild must have been set up."""
    from eb_testdeps.eb.easyconfig.site import Site
    from eb_testdeps.eb.installed.find import record_folder_of_module

    if _is_path_of_run(text):
        return Path(text)
    path = record_folder_of_module(text, Site(env))
    if path is None:
        raise InputError(f'{text}: no such file, folder, module or failed build')
    return path


def locate_runs(texts: list[str]) -> list[Path]:
    """Locate runs, and set up EasyBuild only for a module's name: it is slow to start, and need not be installed."""
    if not all(map(_is_path_of_run, texts)):
        env = dict(os.environ)
        with contextlib.suppress(ImportError):
            from eb_testdeps.eb import config

            config.configure(reading_only=not any(text.endswith('.eb') for text in texts))
            return [locate_run(text, env) for text in texts]
    return [Path(text) for text in texts]


def _is_path_of_run(text: str) -> bool:
    return os.path.lexists(text) and not text.endswith('.eb')


def write_and_print_diff(document: Document, findings: Sequence[Finding], options: argparse.Namespace) -> None:
    """Write an easyconfig's edits if --write is given, and print them. As text, only the diff goes to stdout."""
    from eb_testdeps.report.markdown import findings_markdown
    from eb_testdeps.report.markup import block
    from eb_testdeps.report.text import findings_text

    diff = document.diff()
    written = bool(diff and options.write)
    if written:
        write_atomically(Path(document.path), document.result())
        state = f'wrote {document.path}'
    elif diff:
        state = 'pass --write to change the file'
    else:
        state = 'nothing to change'

    if options.format == 'json':
        print_json(findings=[finding.to_json() for finding in findings], diff=diff, written=written)
    elif options.format == 'markdown':
        diff_block = block(diff) if diff else ''
        print(joined('\n\n', diff_block, findings_markdown(findings)))
    else:
        print(diff, end='', flush=True)
        say(joined('\n', findings_text(findings), state))
