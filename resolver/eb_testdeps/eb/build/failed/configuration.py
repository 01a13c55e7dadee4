"""The configuration that `eb` had during a failed build, so that `finish` can repeat it."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.tools.config import BuildOptions, build_option
from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.utilities import shell_quote

from eb_testdeps.support.typed_json import load_json

#: `finish` turns these options off. With one of them, the tests would not run here and now, or would not decide.
DISABLED_OPTIONS = ('ignore-test-failure', 'job', 'module-only', 'skip', 'skip-extensions', 'skip-test-step')
#: These options say which easyconfigs to build, where the other options came from, or what to send to GitHub.
_OPTIONS_NOT_REPEATED = frozenset(
    'configfiles easystack from-commit from-pr ignoreconfigfiles rebuild stop upload-test-report'.split()
)
#: Options that change no installed file, or whose effect shows in the files and modules that `finish` compares.
_HARMLESS_OPTION = re.compile(
    r'allow-(loaded-modules|use-as-root.*)|cleanup-.*|color|debug.*|detect-loaded-modules|download-timeout'
    r'|dump-test-report|failed-install-.*|force|github-.*|hooks|ignore-locks|info|locks-dir|logtostdout|(max-)?parallel'
    r'|output-style|quiet|robot(-paths)?|show-progress-bar|sourcepath.*|test-report-env-filter|tmp(-log)?dir|trace'
    r'|try-.*|wait-on-lock-.*|zip-logs'
)
#: The variables that a build reads from the user's shell, besides EasyBuild's options.
_SHELL_VARIABLES = ('MODULEPATH', 'EB_TESTDEPS_REPORT_DIR', 'EB_TESTDEPS_STARTUP_TIMEOUT')
_FILE_NAME = 'configuration.json'


@dataclass(frozen=True)
class Configuration:
    """How `eb` was called."""

    #: Each option that differs from its default, be it from the command line, a variable, a file or an easystack.
    options: Sequence[str]
    #: The folder in which `eb` was started. Some options hold paths that are relative to it.
    folder: str
    variables: dict[str, str]

    @classmethod
    def of_build(cls, master: Any) -> Configuration:
        """The configuration of this `eb` process."""
        variables = {name: ORIG_OS_ENVIRON[name] for name in _SHELL_VARIABLES if name in ORIG_OS_ENVIRON}
        return cls(options=current_options(), folder=master.orig_workdir, variables=variables)

    @staticmethod
    def is_saved_in(folder: Path) -> bool:
        """Whether a failed build's folder holds a configuration. Earlier releases saved none."""
        return (folder / _FILE_NAME).exists()

    @classmethod
    def load(cls, folder: Path) -> Configuration:
        """Read the configuration from a failed build's folder."""
        return load_json(cls, folder / _FILE_NAME, 'build again')

    def save(self, folder: Path) -> None:
        """Write the configuration into a failed build's folder."""
        path = folder / _FILE_NAME
        path.touch(mode=0o600)  # an option may hold a password for downloads
        path.write_text(json.dumps(vars(self), indent=1))

    @property
    def was_tweaked(self) -> bool:
        """Whether a --try-* option made `eb` build a changed copy of the easyconfig that it was given."""
        return any(is_try_option(option) for option in self.options)

    def changed_options(self) -> list[str]:
        """The options that have another value in this process, and that may change what is installed."""
        differences = _option_items(self.options) ^ _option_items(current_options())
        names = {name for name, _ in differences if not _HARMLESS_OPTION.fullmatch(name)}
        return [f'--{name}' for name in sorted(names)]


def option_name(option: str) -> str:
    """The bare name of an option: 'rpath' for --disable-rpath, and 'optarch' for --optarch=GENERIC."""
    flag = option.partition('=')[0]
    return re.sub(r'^--(disable-|enable-)?', '', flag)


def is_try_option(option: str) -> bool:
    return option_name(option).startswith('try-')


def current_options() -> list[str]:
    """The options of this process that `finish` would repeat, each as one argument for `eb`."""
    # On the command line that EasyBuild reconstructs, a value has lost any double quotes at its ends.
    original_values = {shell_quote(value): value for value in _original_option_values()}
    # Under `finish`, that command line names our hooks file, and not the site's.
    left_out = {*DISABLED_OPTIONS, *_OPTIONS_NOT_REPEATED, 'hooks'}

    options = []
    for argument in build_option('command_line'):
        if not argument.startswith('--') or option_name(argument) in left_out:
            continue
        flag, equals, quoted_value = argument.partition('=')
        value = original_values.get(quoted_value, _shell_unquote(quoted_value))
        if flag == '--optarch' and value.startswith('{'):
            value = _optarch_as_given(value)
        options.append(flag + equals + value)

    hooks_file = build_option('hooks')
    if hooks_file:
        options.append(f'--hooks={hooks_file}')
    return options


def _original_option_values() -> Iterator[str]:
    """Yield the values of this process's options as the user gave them."""
    for value in BuildOptions().values():
        if isinstance(value, str):
            yield value
    # EasyBuild has parsed each --try-amend=PARAMETER=VALUE into `build_specs`.
    build_specs = build_option('build_specs') or {}
    for parameter, value in build_specs.items():
        if isinstance(value, list):
            yield f'{parameter}=' + ','.join(map(str, value))
        else:
            yield f'{parameter}={value}'


def _shell_unquote(quoted: str) -> str:
    """Undo EasyBuild's `shell_quote`."""
    return quoted[1:-1].replace("\\'", "'")


def _optarch_as_given(parsed_value: str) -> str:
    """Turn the dictionary that EasyBuild has made of --optarch back into 'COMPILER:FLAGS;COMPILER:FLAGS'."""
    flags_by_compiler = ast.literal_eval(parsed_value)
    return ';'.join(f'{compiler}:{flags}' for compiler, flags in flags_by_compiler.items())


def _option_items(options: Iterable[str]) -> set[tuple[str, str]]:
    """Pair each option's name with each item of its value.

    Whole values cannot be compared: an option that adds to a default list has those defaults twice when repeated.
    """
    pairs = set()
    for option in options:
        name = option_name(option)
        value = option.partition('=')[2] or option
        for item in re.split('[,|]', value):
            pairs.add((name, item))
    return pairs
