"""The meaning of pytest's arguments, as far as it decides what is collected and which plugins must be there."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Optional

from eb_testdeps.shell.syntax import UNKNOWN

_TAKES_VALUE = frozenset(
    '-c -k -m -n -o -p -r -W --assert --basetemp --capture --code-highlight --color --confcutdir --config-file '
    '--cov-config --cov-context --cov-fail-under --cov-report --deselect --dist --doctest-glob --doctest-report '
    '--durations --durations-min --html --hypothesis-profile --hypothesis-seed --ignore --ignore-glob '
    '--import-mode --junit-prefix --junit-xml --junitxml --last-failed-no-failures --lfnf --log-cli-level '
    '--log-file --log-file-level --log-level --max-warnings --max-worker-restart --maxfail --maxprocesses '
    '--maxschedchunk --numprocesses --only-rerun --override-ini --pdbcls --pythonwarnings --report-chars --reruns '
    '--reruns-delay --rootdir --show-capture --tb --timeout --timeout-method --tx --verbosity'.split()
)
_TAKES_NONE = re.compile(
    r'--(cache-clear|co|collect-?only|collect-in-virtualenv|continue-on-collection-errors|disable-.*|exitfirst|'
    r'doctest-(modules|continue-on-failure|ignore-import-errors|plus|rst)|failed-first|ff|forked|full-trace|help|'
    r'keep-?duplicates|last-failed|lf|new-first|nf|no-.*|noconftest|pyargs|quiet|runxfail|setup-.*|showlocals|'
    r'stepwise.*|strict.*|sw|verbose|version|with-mpi|only-mpi|benchmark-(skip|disable|only)|mpl|nbval(-lax)?)'
)
_SYNONYMS = {
    '--config-file': '-c',
    '--numprocesses': '-n',
    '--override-ini': '-o',
    '--pythonwarnings': '-W',
    '--lf': '--last-failed',
    '--co': '--collect-only',
    '--collectonly': '--collect-only',
    '-V': '--version',
    '-h': '--help',
}
#: Options that leave tests out.
_FILTERS = re.compile(r'-k|-m|--deselect|--ignore(-glob)?')
#: Options that say in how many processes, and in which order, the tests run.
_DISTRIBUTION = re.compile(r'-n|--dist|--tx|--max(-worker-restart|processes|schedchunk)|--(no-)?loadscope-reorder')
#: Options that change what pytest prints and writes, and when it gives up, but not what a test does.
_NEUTRAL = re.compile(
    r'-[lqrsvx]|--(cache-clear|capture|code-highlight|color|continue-on-collection-errors|(no-)?cov(-.*)?|'
    r'disable-(pytest-)?warnings|durations(-min)?|exitfirst|failed-first|ff|full-trace|html|instafail|junit.*|'
    r'basetemp|log-(cli-|file-)?(level|format|date-format)|log-file|'
    r'last-failed(-no-failures)?|lfnf|maxfail|new-first|nf|no-header|no-summary|quiet|report-chars|reruns(-delay)?|'
    r'self-contained-html|show-capture|showlocals|tb|verbose|verbosity)'
)
Option = tuple[str, Optional[str]]


@dataclass(frozen=True)
class Arguments:
    #: Paths, test ids or package names.
    targets: tuple[str, ...]
    #: Pairs of option and value, under one spelling each.
    options: tuple[Option, ...]
    #: Why the targets may be others.
    doubt: str | None = None

    def has(self, *names: str) -> bool:
        return any(option in names for option, _ in self.options)

    def values(self, name: str) -> list[str]:
        return [value for option, value in self.options if option == name and value is not None]

    def last(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    @property
    def informational(self) -> bool:
        return self.has('--version', '--help', '--markers')

    @property
    def names_packages(self) -> bool:
        """Whether all its targets are packages, for `--pyargs`."""
        dotted = all(part.isidentifier() for target in self.targets for part in target.split('.'))
        return self.has('--pyargs') and bool(self.targets) and dotted

    @property
    def filters(self) -> frozenset[Option]:
        """The options that leave tests out."""
        return frozenset(option for option in self.options if _FILTERS.fullmatch(option[0]))

    @property
    def distribution(self) -> frozenset[Option]:
        """xdist's options."""
        return frozenset(option for option in self.options if _DISTRIBUTION.fullmatch(option[0]))

    @property
    def setting(self) -> frozenset[Option]:
        """The options that may change what a test does: all that we do not know to be of another kind."""
        others = self.filters | self.distribution
        return frozenset(option for option in self.options if not _NEUTRAL.fullmatch(option[0])) - others


def parse_arguments(args: Sequence[str], is_target: Callable[[str], bool] = lambda _: True) -> Arguments:
    """An option of a plugin or conftest may take a value. `is_target` tells whether the word after it is a path."""
    targets: list[str] = []
    options: list[Option] = []
    doubt = None
    rest = list(reversed(args))
    while rest:
        word = rest.pop()
        value: str | None = None
        if word == '--':
            targets += reversed(rest)
            break
        if not word.startswith('-') or word == '-':
            targets.append(word)
            continue
        if word.startswith('--'):
            name, equals, text = word.partition('=')
            value = text if equals else None
        else:
            name = word[:2]
            if name in _TAKES_VALUE:
                value = word[2:].lstrip('=') or None
            elif word[2:]:  # -xvs
                rest.append('-' + word[2:])
        if value is None and rest and name in _TAKES_VALUE:
            value = rest.pop()
        elif value is None and rest and name.startswith('--') and not _TAKES_NONE.fullmatch(name):
            following = rest[-1]
            if not following.startswith('-') and (name == '--cov' or not is_target(following)):
                value = rest.pop()
            elif not following.startswith('-') and (targets or any(not w.startswith('-') for w in rest[:-1])):
                doubt = f'{following} may be a test path, or the value of {name}'
        options.append((_SYNONYMS.get(name, name), value))
    selecting = [value for name, value in options if value and name in ('--ignore', '--ignore-glob', '-c', '-p', '-o')]
    if any(UNKNOWN in word for word in (*targets, *selecting)):
        doubt = "some of pytest's arguments are known only when the command runs"
    elif any(target.startswith('@') for target in targets):
        doubt = "pytest's arguments come from a file"
    return Arguments(tuple(targets), tuple(options), doubt)
