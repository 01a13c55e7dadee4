"""Parse pytest's arguments, as far as they decide what is collected and which plugins must be there."""

from __future__ import annotations

import re
import shlex
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eb_testdeps.shell.syntax import UNKNOWN

#: With these options, PyTorch's test driver has pytest retry the test that has failed, and go on behind it.
STEPWISE_OPTIONS = ('--rs', '--scs')

_TAKES_VALUE = frozenset(
    '-c -k -m -n -o -p -r -W --assert --basetemp --capture --code-highlight --color --confcutdir --config-file '
    '--cov-config --cov-context --cov-fail-under --cov-report --deselect --dist --doctest-glob --doctest-report '
    '--durations --durations-min --html --hypothesis-profile --hypothesis-seed --ignore --ignore-glob '
    '--import-mode --junit-prefix --junit-xml --junitxml --last-failed-no-failures --lfnf --log-cli-level '
    '--log-file --log-file-level --log-level --max-warnings --max-worker-restart --maxfail --maxprocesses '
    '--maxschedchunk --numprocesses --only-rerun --override-ini --pdbcls --pythonwarnings --report-chars --reruns '
    '--reruns-delay --rootdir --show-capture --tb --timeout --timeout-method --tx --verbosity'.split()
)
_TAKES_NO_VALUE = re.compile(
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
    r'print-items|rs|scs?|self-contained-html|show-capture|showlocals|tb|verbose|verbosity)'
)
#: Options with which pytest lists tests or fixtures, and runs none.
_LISTING = ('--collect-only', '--setup-only', '--setup-plan', '--fixtures', '--fixtures-per-test', '--cache-show')
#: Options whose value can change which files are collected.
_AFFECTS_COLLECTION = ('--ignore', '--ignore-glob', '-c', '-p', '-o')


class Option(NamedTuple):
    name: str
    value: str | None


@dataclass(frozen=True)
class Arguments:
    """The arguments of one pytest call."""

    #: Paths, test ids or package names.
    targets: tuple[str, ...]
    #: An option with several spellings has the one that `_SYNONYMS` gives it.
    options: tuple[Option, ...]
    #: The reason why pytest may collect other targets than these, or None.
    doubt: str | None = None

    def has(self, *names: str) -> bool:
        """Whether any of these options is given."""
        return any(option.name in names for option in self.options)

    def values(self, name: str) -> list[str]:
        """All values of an option, in order."""
        return [option.value for option in self.options if option.name == name and option.value is not None]

    def last(self, name: str) -> str | None:
        """The last value of an option, which is the one that counts; None if it has none."""
        values = self.values(name)
        return values[-1] if values else None

    @property
    def continues_earlier_call(self) -> bool:
        """Whether the call takes up the tests that an earlier call has failed or not reached."""
        return self.has('--last-failed', *STEPWISE_OPTIONS)

    @property
    def informational(self) -> bool:
        """Whether pytest only prints something about itself."""
        return self.has('--version', '--help', '--markers')

    @property
    def only_lists(self) -> bool:
        """Whether pytest runs no test, and only prints something about itself or about the tests."""
        return self.informational or self.has(*_LISTING)

    @property
    def names_packages(self) -> bool:
        """Whether the call has `--pyargs`, and all its targets are names of packages."""
        return self.has('--pyargs') and bool(self.targets) and all(map(is_dotted_name, self.targets))

    @property
    def filters(self) -> frozenset[Option]:
        """The options that leave tests out."""
        return self._options_matching(_FILTERS)

    @property
    def distribution(self) -> frozenset[Option]:
        """pytest-xdist's options."""
        return self._options_matching(_DISTRIBUTION)

    @property
    def setting(self) -> frozenset[Option]:
        """The options that may change what a test does: all that are not known to be of another kind."""
        return frozenset(self.options) - self._options_matching(_NEUTRAL) - self.filters - self.distribution

    def _options_matching(self, pattern: re.Pattern[str]) -> frozenset[Option]:
        return frozenset(option for option in self.options if pattern.fullmatch(option.name))


def parse_arguments(args: Sequence[str], is_target: Callable[[str], bool] = lambda _: True) -> Arguments:
    """Sort pytest's arguments into targets and options.

    An option of a plugin or a conftest may take a value. `is_target` tells whether the word after it is a test path.
    """
    targets: list[str] = []
    options: list[Option] = []
    ambiguity = None
    remaining = deque(args)
    while remaining:
        word = remaining.popleft()
        if word == '--':
            targets += remaining
            break
        if word == '-' or not word.startswith('-'):
            targets.append(word)
            continue
        name, value = _split_option(word, remaining)
        if value is None and remaining and _may_be_value(remaining[0], name):
            following = remaining[0]
            if name in _TAKES_VALUE or name == '--cov' or not is_target(following):
                value = remaining.popleft()
            elif targets or _count_operands(remaining) > 1:
                ambiguity = f'{following} may be a test path, or the value of {name}'
        options.append(Option(_SYNONYMS.get(name, name), value))
    doubt = _why_collection_is_unknown(targets, options) or ambiguity
    return Arguments(tuple(targets), tuple(options), doubt)


def is_dotted_name(target: str) -> bool:
    """Whether a target could name a package or a module, for `--pyargs`."""
    return all(map(str.isidentifier, target.split('.')))


def opposite_of(expression: str) -> str:
    """The -m expression for the other tests, if a mark alone or with `not` chooses the first ones."""
    if expression.startswith('not '):
        return expression.removeprefix('not ')
    return f'not {expression}'


def requoted_expression(args: Sequence[str]) -> str | None:
    """The first -k or -m whose expression has lost its quotes, as it should be written; None if there is none.

    Given `-k not slow`, pytest takes `slow` for a path.
    """
    for index, word in enumerate(args):
        if word in ('-k', '-m'):
            expression = _leading_expression(args[index + 1 :])
            if len(expression) > 1:
                return f'{word} {shlex.quote(" ".join(expression))}'
    return None


def _split_option(word: str, remaining: deque[str]) -> Option:
    """The name of an option, and its value if that is in the same word.

    Of a cluster such as -xvs, the further letters are put back into `remaining`.
    """
    if word.startswith('--'):
        name, equals, value = word.partition('=')
        return Option(name, value if equals else None)
    name = word[:2]
    tail = word[2:]
    if name in _TAKES_VALUE:
        return Option(name, tail.lstrip('=') or None)
    if tail:
        remaining.appendleft(f'-{tail}')
    return Option(name, None)


def _may_be_value(word: str, option_name: str) -> bool:
    """Whether the word that follows an option could be its value."""
    if option_name in _TAKES_VALUE:
        return True
    if not option_name.startswith('--') or _TAKES_NO_VALUE.fullmatch(option_name):
        return False
    return not word.startswith('-')


def _count_operands(words: Sequence[str]) -> int:
    return len([word for word in words if not word.startswith('-')])


def _why_collection_is_unknown(targets: list[str], options: list[Option]) -> str | None:
    values = [option.value for option in options if option.value and option.name in _AFFECTS_COLLECTION]
    if any(UNKNOWN in word for word in targets + values):
        return "some of pytest's arguments are known only when the command runs"
    if any(target.startswith('@') for target in targets):
        return "pytest's arguments come from a file"
    return None


def _leading_expression(words: Sequence[str]) -> Sequence[str]:
    """The words at the start of `words` that make up one expression of -k or -m."""
    for length in range(1, len(words)):
        needs_operand = words[length - 1] in ('and', 'or', 'not')
        operator_follows = words[length] in ('and', 'or')
        if not needs_operand and not operator_follows:
            return words[:length]
    return words
