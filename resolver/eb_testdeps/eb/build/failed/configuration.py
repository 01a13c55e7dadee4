"""EasyBuild's whole configuration during a failed build, so that `finish` can repeat it."""

from __future__ import annotations

from typing import Annotated, Optional
from dataclasses import field
from eb_testdeps.support.typed_json import NOT_STORED, OneOf, from_json, keys_of, load_json

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.tools.config import BuildOptions, build_option
from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.utilities import shell_quote

from eb_testdeps.support.errors import InputError, about
from eb_testdeps.support.files import read_text
from eb_testdeps.support.shapes import Fields, ListOf, MapOf, check_shape

FILE_NAME = 'configuration.json'
#: With one of these, the tests would not run here and now, or would not decide.
OVERRIDDEN = ('ignore-test-failure', 'job', 'module-only', 'skip', 'skip-extensions', 'skip-test-step')
#: These say which easyconfigs to build, where the other options came from, or what to send to GitHub.
_NOT_REPEATED = frozenset(
    'configfiles easystack from-commit from-pr ignoreconfigfiles rebuild stop upload-test-report'.split()
)
#: Options that change no installed file, or whose effect is judged by the files and modules that it leads to.
_HARMLESS = re.compile(
    r'allow-(loaded-modules|use-as-root.*)|cleanup-.*|color|debug.*|detect-loaded-modules|download-timeout'
    r'|dump-test-report|failed-install-.*|force|github-.*|hooks|ignore-locks|info|locks-dir|logtostdout|(max-)?parallel'
    r'|output-style|quiet|robot(-paths)?|show-progress-bar|sourcepath.*|test-report-env-filter|tmp(-log)?dir|trace'
    r'|try-.*|wait-on-lock-.*|zip-logs'
)
#: What the build has read from the user's shell, besides EasyBuild's options.
_VARIABLES = ('MODULEPATH', 'EB_TESTDEPS_REPORT_DIR', 'EB_TESTDEPS_STARTUP_TIMEOUT')


@dataclass(frozen=True)
class Configuration:
    """How `eb` was called."""

    #: Each option that differs from its default, be it from the command line, a variable, a file or an easystack.
    options: Sequence[str]
    #: Where `eb` was started. Some options hold paths that are relative to it.
    folder: str
    variables: dict[str, str]

    @classmethod
    def of_build(cls, owner: Any) -> Configuration:
        """That of this process. `owner` is the whole build's easyblock."""
        variables = {name: ORIG_OS_ENVIRON[name] for name in _VARIABLES if name in ORIG_OS_ENVIRON}
        return cls(current_options(), owner.orig_workdir, variables)

    @classmethod
    def load(cls, folder: Path) -> Configuration:
        """From a failed build's folder."""
        return load_json(cls, folder / FILE_NAME, 'build again')

    def save(self, folder: Path) -> None:
        """Only for the user to read, since an option may hold a password for downloads."""
        path = folder / FILE_NAME
        path.touch(mode=0o600)
        path.write_text(json.dumps(vars(self), indent=1))

    @property
    def was_tweaked(self) -> bool:
        """Whether `eb` has built a changed copy of the easyconfig that it was given."""
        return any(name_of(option).startswith('try-') for option in self.options)

    def changed_options(self) -> list[str]:
        """The names of those that are otherwise in this process, and that may change what is installed."""
        changed = _values(self.options) ^ _values(current_options())
        return sorted({f'--{name}' for name, _ in changed if not _HARMLESS.fullmatch(name)})


def name_of(option: str) -> str:
    """'rpath' for --disable-rpath, and 'optarch' for --optarch=GENERIC."""
    return re.sub(r'^--(disable-|enable-)?', '', option.partition('=')[0])


def current_options() -> list[str]:
    """The options of this process that `finish` would repeat, each as one argument for `eb`."""
    options = []
    exact_values = {shell_quote(value): value for value in _text_values()}
    # Under `finish`, the command line names our hooks file, and not the site's.
    replaced = {*OVERRIDDEN, *_NOT_REPEATED, 'hooks'}
    for word in build_option('command_line'):
        if not word.startswith('--') or name_of(word) in replaced:
            continue
        option, equals, quoted = word.partition('=')
        value = exact_values.get(quoted, quoted[1:-1].replace("\\'", "'"))
        if option == '--optarch' and value.startswith('{'):  # EasyBuild has parsed it by now
            value = ';'.join(f'{compiler}:{flags}' for compiler, flags in ast.literal_eval(value).items())
        options.append(option + equals + value)
    if hooks := build_option('hooks'):
        options.append(f'--hooks={hooks}')
    return options


def _text_values() -> Iterator[str]:
    """The options' values as they were given. On its command line, EasyBuild strips double quotes from their ends."""
    for value in BuildOptions().values():
        if isinstance(value, str):
            yield value
    for parameter, value in (build_option('build_specs') or {}).items():
        parts = value if isinstance(value, list) else [value]
        yield f'{parameter}={",".join(map(str, parts))}'


def _values(options: Iterable[str]) -> set[tuple[str, str]]:
    """Each option's name with each item of its value. One that adds to a default list has that twice when repeated."""
    pairs: set[tuple[str, str]] = set()
    for option in options:
        value = option.partition('=')[2] or option
        pairs.update((name_of(option), item) for item in re.split('[,|]', value))
    return pairs
