"""What several commands share: options, and the printing of findings."""

from __future__ import annotations

import argparse
import json
import math
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from eb_testdeps.model.findings import Finding, errors

FORMATS = ('text', 'json', 'markdown')


def add_format(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    """Add --format."""
    parser.add_argument('--format', choices=formats, default='text', help='of the output (default: text)')


def add_easybuild_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that are passed on to EasyBuild."""
    group = parser.add_argument_group("EasyBuild's configuration", 'Its files and EASYBUILD_* variables apply, and:')
    group.add_argument('--robot-paths', metavar='PATHS', help='as for eb')
    group.add_argument('--sourcepath', metavar='PATHS', help='as for eb')
    group.add_argument('--eb', metavar='OPTION', action='append', default=[], help='any other, as --eb=--prefix=/apps')


def easybuild_options(options: argparse.Namespace) -> list[str]:
    """Those options, as `eb` takes them."""
    named = {'--robot-paths': options.robot_paths, '--sourcepath': options.sourcepath}
    return [*(f'{name}={value}' for name, value in named.items() if value is not None), *options.eb]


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
    from eb_testdeps.report.summary import tally
    from eb_testdeps.report.text import findings_text

    if format == 'json':
        print_json(findings=[finding.to_json() for finding in findings])
    elif format == 'markdown':
        print(f'**{tally(findings)}**\n\n{findings_markdown(findings)}')
    else:
        print('\n'.join(filter(None, [findings_text(findings), tally(findings)])))
    return 1 if errors(findings) else 0
