"""The meaning of pytest's arguments, as far as it decides what is collected and which plugins must be there.

An expression of -k or -m that has lost its quotes, so that pytest takes its further words for paths.
"""

from __future__ import annotations

import re
import shlex
from collections import deque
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
    '--lfnf': '--last-failed-no-failures',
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
    r'last-failed(-no-failures)?|maxfail|new-first|nf|no-header|no-summary|quiet|report-chars|reruns(-delay)?|'
    r'rs|scs?|self-contained-html|show-capture|showlocals|tb|verbose|verbosity)'
)
#: With these, PyTorch's driver has pytest retry the test that has failed, and go on behind it.
STEPWISE_OPTIONS = ('--rs', '--scs')
Option = tuple[str, Optional[str]]


@dataclass(frozen=True)
class Arguments:
    """The arguments of one pytest call."""

    #: Paths, test ids or package names.
    targets: tuple[str, ...]
    #: Pairs of option and value, under one spelling each.
    options: tuple[Option, ...]
    #: Why the targets may be others.
    doubt: str | None = None

    def has(self, *names: str) -> bool:
        """Whether one of these options is given."""
        return any(option in names for option, _ in self.options)

    def values(self, name: str) -> list[str]:
        """All the values of an option."""
        return [value for option, value in self.options if option == name and value is not None]

    def last(self, name: str) -> str | None:
        """The value of an option that counts if it is given several times, or None."""
        return next(reversed(self.values(name)), None)

    @property
    def goes_on(self) -> bool:
        """Whether it takes up what an earlier call has left."""
        return self.has('--last-failed', *STEPWISE_OPTIONS)

    @property
    def informational(self) -> bool:
        """Whether pytest is only to print something about itself."""
        return self.has('--version', '--help', '--markers')

    @property
    def only_lists(self) -> bool:
        """Whether pytest is to run no test, but to print something about itself or about the tests."""
        listings = (
            '--collect-only',
            '--setup-only',
            '--setup-plan',
            '--fixtures',
            '--fixtures-per-test',
            '--cache-show',
        )
        return self.informational or self.has(*listings)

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
    """Sort pytest's arguments into targets and options.

    An option of a plugin or conftest may take a value. `is_target` tells whether the word after it is a path.
    """
    targets: list[str] = []
    options: list[Option] = []
    doubt = None
    rest = deque(args)
    while rest:
        word = rest.popleft()
        if word == '--':
            targets += rest
            break
        if not word.startswith('-') or word == '-':
            targets.append(word)
            continue
        name, value = _name_and_value(word, rest)
        if value is None and rest and _may_take(name, rest[0]):
            if name in _TAKES_VALUE or name == '--cov' or not is_target(rest[0]):
                value = rest.popleft()
            elif targets or sum(not later.startswith('-') for later in rest) > 1:
                doubt = f'{rest[0]} may be a test path, or the value of {name}'
        options.append((_SYNONYMS.get(name, name), value))
    return Arguments(tuple(targets), tuple(options), _hidden_selection(targets, options) or doubt)


def _name_and_value(word: str, rest: deque[str]) -> Option:
    """Of an option in one word. From a cluster such as -xvs, the other letters go back into `rest`."""
    if word.startswith('--'):
        name, equals, value = word.partition('=')
        return name, value if equals else None
    name, tail = word[:2], word[2:]
    if name in _TAKES_VALUE:
        return name, tail.lstrip('=') or None
    if tail:
        rest.appendleft(f'-{tail}')
    return name, None


def _may_take(name: str, following: str) -> bool:
    """Whether the word that follows an option could be its value."""
    if name in _TAKES_VALUE:
        return True
    return name.startswith('--') and not _TAKES_NONE.fullmatch(name) and not following.startswith('-')


def _hidden_selection(targets: list[str], options: list[Option]) -> str | None:
    """Why we cannot see what is to be collected; None if we can."""
    selecting = [value for name, value in options if value and name in ('--ignore', '--ignore-glob', '-c', '-p', '-o')]
    if any(UNKNOWN in word for word in (*targets, *selecting)):
        return "some of pytest's arguments are known only when the command runs"
    if any(target.startswith('@') for target in targets):
        return "pytest's arguments come from a file"
    return None


_JOINING = ('and', 'or')


def with_its_quotes(args: Sequence[str]) -> str | None:
    """The first such option of a pytest call, as it should be written; None if there is none."""
    for position, option in enumerate(args):
        if option in ('-k', '-m'):
            words = _expression(args[position + 1 :])
            if len(words) > 1:
                return f'{option} {shlex.quote(" ".join(words))}'
    return None


def _expression(words: Sequence[str]) -> Sequence[str]:
    """The words at the start that make up one expression."""
    for length in range(1, len(words)):
        if words[length - 1] not in (*_JOINING, 'not') and words[length] not in _JOINING:
            return words[:length]
    return words
