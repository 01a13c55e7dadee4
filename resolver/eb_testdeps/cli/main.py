"""The command line: find the subcommand, and turn errors into messages and exit statuses."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from eb_testdeps import __version__
from eb_testdeps.support.errors import InputError, NeedsBwrapError
from eb_testdeps.support.text import printable

#: Each command is a module of this package, whose docstring is its help. Only the chosen one is imported.
_BY_JOB = {
    'setting up': {
        'doctor': 'say whether eb will really use our easyblocks and hooks',
        'easyconfigs': 'print the folder of the shipped easyconfigs',
    },
    'before a build': {
        'check': 'check an easyconfig against its dependencies, or a source against the loaded modules',
        'provides': 'list the easyconfigs that bring a distribution or an import name',
        'convert': "turn a shell-string runtest into our easyblocks' parameters",
    },
    'after failed tests': {
        'triage': "find out why each of a run's failures fails",
        'update': 'turn what runs teach into a diff of their easyconfig',
        'finish': 'complete a build that has failed in its tests',
    },
    'reading results': {
        'report': 'show the record of a run, or merge the shards of one',
        'compare': 'set runs side by side',
        'explain': 'find the cause in an EasyBuild log',
    },
    'looking after a site': {
        'test': 'test installed modules, or a failed build again, without building',
        'stack': "show many modules' runs on one page, and what has changed",
        'audit': 'audit a tree of easyconfigs, or the installed modules',
    },
}
COMMANDS = {name: summary for commands in _BY_JOB.values() for name, summary in commands.items()}
_EPILOG = """examples:
  eb-testdeps doctor
  eb-testdeps check jax-0.4.25-gfbf-2023a.eb
  eb-testdeps report $EBROOTJAX

exit status: 0 if nothing blocks; 1 for an error finding, or a failed or incomplete run; 2 for bad usage or input"""


def _overview() -> str:
    """argparse cannot group commands by itself."""
    lines = ['Check what tests need from EasyBuild modules, and account for every test.']
    for job, commands in _BY_JOB.items():
        lines += ['', f'{job}:']
        for name, summary in commands.items():
            lines.append(f'  {name:<13}{summary}')
    return '\n'.join(lines)


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser('eb-testdeps', description=_overview(), epilog=_EPILOG, formatter_class=style)
    parser.add_argument('--version', action='version', version=f'eb-testdeps {__version__}')
    commands = parser.add_subparsers(required=True, metavar='COMMAND', help='one of the above; each has its own --help')
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, formatter_class=style)
        if name == chosen:
            module = importlib.import_module(f'eb_testdeps.cli.{name}')
            command.description, _, examples = (module.__doc__ or summary).partition('\nexamples:')
            command.epilog = f'examples:{examples}'
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _spare_the_garbage_collector() -> None:
    """Nearly all our objects live to the end, so searching them for cycles is wasted: often at first, and at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _reason(error: Exception) -> str:
    """If a copy fails, it is the second of its files that has no room or no permission."""
    if isinstance(error, OSError) and error.filename:
        return f'{error.filename2 or error.filename}: {error.strerror}'
    return str(error)


def _run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    env = dict(os.environ)
    try:
        return int(options.run(options))
    except NeedsBwrapError as error:
        env[error.VARIABLE] = error.bwrap_command
        argv = [*error.bwrap_command.split(' '), sys.executable, '-m', 'eb_testdeps', *arguments]
        os.execvpe(argv[0], argv, env)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    _spare_the_garbage_collector()
    arguments = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors='backslashreplace')
    try:
        command = next((word for word in arguments if word in COMMANDS), None)
        options = _parser(command).parse_args(arguments)
        status = _run(options, arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (InputError, OSError) as error:
        print(printable(f'eb-testdeps: {_reason(error)}'), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
