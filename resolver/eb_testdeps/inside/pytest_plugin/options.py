"""What pytest's own selecting options have matched, and whether they are stale or too broad."""

from __future__ import annotations

import os
import re
from typing import Iterator, Mapping

import pytest

from ..protocol import RuleMatch
from ..rule_paths import is_beside, matcher, paths_named, with_new_path


def without_match(source: str, rule: str, base: str, root: str, items: Mapping[str, pytest.Item]) -> RuleMatch:
    """Why a rule has matched none of these tests. Its path starts from `base`, and `root` is the source folder."""
    paths = paths_named(rule, base, is_prefix=source == '--deselect')
    if not paths:
        return RuleMatch(source, rule, 0, rewritten=with_new_path(rule, base, root))
    # An installed test has the id that its original has in the source.
    files = {str(item.path) for item in items.values()} | {os.path.join(root, test.split('::')[0]) for test in items}
    return RuleMatch(source, rule, 0, outside=is_beside(paths, files))


class Options:
    """Finds the option that has deselected each test. Only those of the command are judged, not the project's."""

    def __init__(self, config: pytest.Config, items: Mapping[str, pytest.Item], foreign: set[str], root: str) -> None:
        """`items` are all that were collected, by id. The `foreign` ones are another process's business."""
        self._config, self._items, self._foreign, self._root = config, items, foreign, root
        self._command = ' '.join([*map(str, config.invocation_params.args), os.environ.get('PYTEST_ADDOPTS', '')])

    def matches(self, dropped: dict[str, str]) -> Iterator[RuleMatch]:
        """`dropped` has the kind of option for each deselected test. It gets the whole option in place of that."""
        option = self._config.option
        for prefix in option.deselect or ():
            found = [test for test, item in self._items.items() if item.nodeid.startswith(prefix)]
            dropped.update({test: f'--deselect {prefix}' for test in found if dropped.get(test) == '--deselect'})
            if prefix in self._command and not found:
                yield without_match('--deselect', prefix, str(self._config.rootpath), self._root, self._items)
            elif prefix in self._command:
                names = matcher(prefix)
                extra = [test for test in found if not names(test) and not names(self._items[test].nodeid)]
                yield RuleMatch('--deselect', prefix, self._count(found), len(extra), extra[:3])
        for flag, expression in (('-k', option.keyword), ('-m', option.markexpr)):
            found = [test for test, mechanism in dropped.items() if mechanism == flag]
            dropped.update(dict.fromkeys(found, f'{flag} {expression}'))
            if expression and expression in self._command:
                yield self._of_expression(flag, expression, found)
        folder = str(self._config.invocation_params.dir)
        for path in filter(self._command.__contains__, option.ignore or ()):
            if os.path.exists(os.path.join(folder, path)):
                yield RuleMatch('--ignore', path, 1)
            else:
                yield RuleMatch('--ignore', path, 0, rewritten=with_new_path(path, folder, self._root))

    def _count(self, tests: list[str]) -> int:
        return sum(test not in self._foreign for test in tests)

    def _of_expression(self, flag: str, expression: str, found: list[str]) -> RuleMatch:
        items = self._items
        terms = [term for term in re.findall(r'[^\s()]+', expression) if term not in ('and', 'or', 'not')]
        if flag == '-m':
            marks = {mark.name for item in items.values() for mark in item.iter_markers()}
            unused = [term for term in terms if term.isidentifier() and term not in marks]
            return RuleMatch(flag, expression, self._count(found), unused=unused)
        texts = [_keywords(item).lower() for item in items.values()]
        unused = [term for term in terms if not any(term.lower() in text for text in texts)]
        extra = list(_caught_by_accident(terms, {test: items[test] for test in found}))
        return RuleMatch(flag, expression, self._count(found), len(extra), extra[:3], unused)


def _keywords(item: pytest.Item) -> str:
    return ' '.join(map(str, item.keywords))


def _caught_by_accident(terms: list[str], dropped: Mapping[str, pytest.Item]) -> Iterator[str]:
    """Tests in which a term matches only inside a word (tpu in output), or only the start of a name that it spells."""
    whole_names = {item.name.partition('[')[0].lower() for item in dropped.values()}
    meant = []
    for term in terms:
        text = f'(?i:{re.escape(term)})'
        if term.lower() in whole_names and term.lower().startswith('test'):
            meant.append(rf'(?<!\w){text}(?!\w)')
        else:
            meant.append(rf'(?:(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z])){text}')
    is_meant = re.compile('|'.join(meant)).search
    for test, item in dropped.items():
        names = _keywords(item)
        if any(term.lower() in names.lower() for term in terms) and not is_meant(names):
            yield test
