"""Find the options with which pytest leaves out exactly the tests that a rule names.

None of its options does that by itself. `--deselect` matches by prefix, so `test_sin` also drops `test_sinc`, and it
spells paths from pytest's rootdir. `-k` matches any part of a name, in any case. So each is tried on the tests that
runs have collected.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Union

from eb_testdeps.edit.rule_proposals import without_parameters
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.record.model import Record

#: A word of a -k expression.
_TERM = re.compile(r'[\w:+.\[\]/-]+')
#: An expression that has to spare more tests by their names is of no use to a reader.
_MAX_EXCEPTIONS = 20
#: No longer name can follow a prefix that ends in one of these.
_CLOSED_PREFIX_ENDINGS = (']', '[', '::', '.py')
#: A folder in a test's parameters, which pytest joins with hyphens.
_FOLDER = r"""[^\s/'"]*[^\s/'"-]/"""
#: All but the last folder of an absolute path. The next build, or another site's, has others.
_LOCAL_FOLDERS = re.compile(rf'(?<![\w./:])/(?:{_FOLDER})+(?={_FOLDER})')


@dataclass(frozen=True)
class Ignore:
    """`--ignore` for a folder, or for a file that cannot be collected."""

    path: str


@dataclass(frozen=True)
class Deselect:
    prefix: str


@dataclass(frozen=True)
class Keyword:
    """A clause of `-k`, such as `not test_sin`."""

    clause: str

    @property
    def selector(self) -> str:
        """The expression that matches the tests which the clause leaves out."""
        return self.clause.removeprefix('not ')

    @property
    def has_exceptions(self) -> bool:
        """Whether the clause has to name similar tests that are to stay."""
        return ' and not ' in self.clause


Exclusion = Union[Ignore, Deselect, Keyword]


class CollectedTests:
    """The tests that some runs of one package have collected."""

    def __init__(self, runs: Sequence[Record]) -> None:
        self._pytest_paths: dict[str, str] = {}
        self._uncollected: set[str] = set()
        ids: list[str] = []
        for run in runs:
            self._pytest_paths.update(run.pytest_paths)
            ids += [test.id for test in run.tests]
            self._uncollected.update(test.id for test in run.tests if test.uncollected or '::' not in test.id)
        self.ids = list(dict.fromkeys(ids))
        self.is_complete = _have_collected_all(runs)

    def named_by(self, rule_id: str) -> list[str]:
        matches = matcher(rule_id)
        return [test_id for test_id in self.ids if matches(test_id)]

    def plain_ids(self, rule_id: str) -> list[str]:
        """The ids of the folders, files, classes or tests that a rule names. Only a glob has several."""
        if not rule_id.startswith('glob:'):
            return [rule_id.removeprefix('./').rstrip('/')]
        named = set(self.named_by(rule_id))
        kept = set()
        for test_id in self.ids:
            if test_id not in named:
                kept.update(ids_from_widest(test_id))
        widest = []
        for test_id in self.named_by(rule_id):
            widest.append(next(plain_id for plain_id in ids_from_widest(test_id) if plain_id not in kept))
        return list(dict.fromkeys(widest))

    def exclusions(self, plain_id: str) -> list[Exclusion]:
        """The exact ways to leave out one folder, file, class or test. Empty if there is none."""
        named = self.named_by(plain_id)
        if '::' not in plain_id and not all(self._is_collected_from(plain_id, test_id) for test_id in named):
            return [Ignore(plain_id)]
        if not named or self._uncollected.intersection(named):
            return []
        others = set(self.ids).difference(named)
        exclusions: list[Exclusion] = []
        if prefix := self._exact_prefix(plain_id, named, others):
            exclusions.append(Deselect(prefix))
        if self.is_complete and (clause := _exact_clause(plain_id, named, others)):
            exclusions.append(Keyword(clause))
        return exclusions

    def pytest_id(self, test_id: str) -> str:
        file, separator, name = test_id.partition('::')
        return self._pytest_paths.get(file, file) + separator + name

    def _is_collected_from(self, file: str, test_id: str) -> bool:
        return test_id.startswith(f'{file}::') and test_id not in self._uncollected

    def _exact_prefix(self, plain_id: str, named: Sequence[str], others: Collection[str]) -> str | None:
        pytest_id = self.pytest_id(plain_id)
        # Any other path goes through folders that the next build may name otherwise.
        if pytest_id.startswith('::') or not f'/{plain_id}'.endswith(f'/{pytest_id}'):
            return None
        if re.search(r'#\d+$', plain_id):  # pytest has one id for this test and an earlier one
            return None
        if _LOCAL_FOLDERS.search(plain_id):
            return None
        for prefix in (pytest_id, f'{pytest_id}[', f'{pytest_id}::'):
            if not self.is_complete and not prefix.endswith(_CLOSED_PREFIX_ENDINGS):
                continue
            drops_named = all(self.pytest_id(test_id).startswith(prefix) for test_id in named)
            if drops_named and not any(self.pytest_id(test_id).startswith(prefix) for test_id in others):
                return prefix
        return None


def ids_from_widest(test_id: str) -> list[str]:
    """The ids by which a rule can name a test: its file, its function with all parameters, and the test alone."""
    file = test_id.partition('::')[0]
    return [file, without_parameters(test_id), test_id]


def name_for_comment(plain_id: str) -> str:
    return _LOCAL_FOLDERS.sub('.../', next(_names_from_innermost(plain_id)))


def _have_collected_all(runs: Sequence[Record]) -> bool:
    shards = set()
    for run in runs:
        # A file that could not be collected is as absent from the next build as from this one.
        has_collected = run.collected or any(test.outcome == 'passed' for test in run.tests)
        if not has_collected or run.selection.keys() & {'only', 'only_deselected', 'paths', 'testopts'}:
            continue
        shards.add(run.scope.get('shard', 1))
        if len(shards) >= run.scope.get('of', 1):
            return True
    return False


def _exact_clause(plain_id: str, named: Sequence[str], others: Collection[str]) -> str | None:
    """A clause that names the test, and if need be its class, its file, and the similar tests that are to stay."""
    terms: list[str] = []
    also_matched = sorted(others, key=lambda test_id: (len(test_id), test_id))
    for name in _names_from_innermost(plain_id):
        name_terms = _terms_in(name)
        narrowed = [test_id for test_id in also_matched if all(term.lower() in test_id.lower() for term in name_terms)]
        if not terms or len(narrowed) < len(also_matched):
            terms = [*name_terms, *terms]
            also_matched = narrowed

    exceptions: list[str] = []
    for test_id in also_matched:
        own_names = ' '.join(_names_from_innermost(test_id)).lower()
        if any(exception.lower() in own_names for exception in exceptions):
            continue
        exception = _distinguishing_term(test_id, named)
        if exception is None or len(exceptions) == _MAX_EXCEPTIONS:
            return None
        exceptions.append(exception)

    conditions = [*terms, *(f'not {exception}' for exception in exceptions)]
    if not terms:
        return None
    if len(conditions) == 1:
        return f'not {conditions[0]}'
    return f'not ({" and ".join(conditions)})'


def _distinguishing_term(test_id: str, named: Sequence[str]) -> str | None:
    """A term that matches this test, and none of the named ones."""
    for name in [*_names_from_innermost(without_parameters(test_id)), *_names_from_innermost(test_id)]:
        for term in _terms_in(name):
            if not any(term.lower() in named_id.lower() for named_id in named):
                return term
    return None


def _names_from_innermost(test_id: str) -> Iterator[str]:
    """The names that -k looks at: the test's with its parameters, its classes', and its file's."""
    function_id = without_parameters(test_id)
    path, *names = function_id.split('::')
    if names:
        yield names.pop() + test_id[len(function_id) :]
    yield from reversed(names)
    yield path.rpartition('/')[2]


def _terms_in(name: str) -> list[str]:
    terms = _TERM.findall(_LOCAL_FOLDERS.sub(' ', name))
    return [term for term in terms if term not in ('and', 'or', 'not', ']')]
