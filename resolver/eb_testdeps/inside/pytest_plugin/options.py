"""Find out what `--deselect`, `-k`, `-m` and `--ignore` have matched, and whether they are stale or too broad."""

from __future__ import annotations

import os
import re
from typing import Iterator, Mapping

import pytest

from ..protocol import RuleMatch
from ..rule_paths import contains_any, matcher, paths_named, with_new_path

_MAX_EXAMPLES = 3
#: Matches anywhere but in the middle of a word. In camelCase, a capital starts a new word.
_WORD_START = r'(?:(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z]))'


class SelectingOptions:
    """pytest's options that leave tests out.

    `items` are all collected tests, by id. The tests in `outside_part` belong to another process, and are not counted.
    """

    def __init__(
        self, config: pytest.Config, items: Mapping[str, pytest.Item], *, outside_part: set[str], root: str
    ) -> None:
        self._config = config
        self._items = items
        self._outside_part = outside_part
        self._root = root
        arguments = [str(argument) for argument in config.invocation_params.args]
        self._command = ' '.join([*arguments, os.environ.get('PYTEST_ADDOPTS', '')])

    def match(self, deselected_by: dict[str, str]) -> list[RuleMatch]:
        """What each option of the command has matched. The options in the project's own settings are not judged.

        `deselected_by` maps each deselected test to an option's name, such as `-k`. This method adds the option's
        value there, for the project's options too.
        """
        option = self._config.option
        return [
            *self._match_deselect_options(deselected_by),
            *self._match_expression('-k', option.keyword, deselected_by),
            *self._match_expression('-m', option.markexpr, deselected_by),
            *self._match_ignore_options(),
        ]

    def _match_deselect_options(self, deselected_by: dict[str, str]) -> Iterator[RuleMatch]:
        for prefix in self._config.option.deselect or ():
            matched = [test for test, item in self._items.items() if item.nodeid.startswith(prefix)]
            for test in matched:
                if deselected_by.get(test) == '--deselect':
                    deselected_by[test] = f'--deselect {prefix}'
            if prefix not in self._command:
                continue
            if not matched:
                base = str(self._config.rootpath)
                yield unmatched_rule('--deselect', prefix, self._items, base=base, root=self._root)
                continue
            # pytest takes the value as a prefix, so `test_a` also drops `test_ab`.
            # One that ends in the bracket of the parameters, or in a separator, is meant to.
            is_named = matcher(prefix.rstrip('[:'))
            accidental = [test for test in matched if not is_named(test) and not is_named(self._items[test].nodeid)]
            yield RuleMatch(
                '--deselect', prefix, self._count(matched), extra=len(accidental), examples=accidental[:_MAX_EXAMPLES]
            )

    def _match_expression(self, flag: str, expression: str, deselected_by: dict[str, str]) -> Iterator[RuleMatch]:
        matched = [test for test, reason in deselected_by.items() if reason == flag]
        for test in matched:
            deselected_by[test] = f'{flag} {expression}'
        if not expression or expression not in self._command:
            return
        if flag == '-m':
            yield self._judge_mark_expression(expression, matched)
        else:
            yield self._judge_keyword_expression(expression, matched)

    def _judge_mark_expression(self, expression: str, matched: list[str]) -> RuleMatch:
        marks: set[str] = set()
        for item in self._items.values():
            marks.update(mark.name for mark in item.iter_markers())
        unused = [term for term in _terms_of(expression) if term.isidentifier() and term not in marks]
        return RuleMatch('-m', expression, self._count(matched), unused=unused)

    def _judge_keyword_expression(self, expression: str, matched: list[str]) -> RuleMatch:
        terms = _terms_of(expression)
        all_keywords = [_keywords_of(item).lower() for item in self._items.values()]
        unused = []
        for term in terms:
            if not any(term.lower() in keywords for keywords in all_keywords):
                unused.append(term)
        accidental = _accidental_matches(terms, {test: self._items[test] for test in matched})
        return RuleMatch(
            '-k',
            expression,
            self._count(matched),
            extra=len(accidental),
            examples=accidental[:_MAX_EXAMPLES],
            unused=unused,
        )

    def _match_ignore_options(self) -> Iterator[RuleMatch]:
        base = str(self._config.invocation_params.dir)
        for path in self._config.option.ignore or ():
            if path not in self._command:
                continue
            if os.path.exists(os.path.join(base, path)):
                yield RuleMatch('--ignore', path, matches=1)
            else:
                yield RuleMatch('--ignore', path, matches=0, rewritten=with_new_path(path, base, self._root))

    def _count(self, tests: list[str]) -> int:
        return len([test for test in tests if test not in self._outside_part])


def unmatched_rule(source: str, rule: str, items: Mapping[str, pytest.Item], *, base: str, root: str) -> RuleMatch:
    """The `RuleMatch` of a rule that has matched none of the collected `items`, with the likely reason.

    The rule's path is relative to `base`, and `root` is the source folder.
    """
    paths = paths_named(rule, base, is_prefix=source == '--deselect')
    if not paths:
        return RuleMatch(source, rule, matches=0, rewritten=with_new_path(rule, base, root))
    collected_files = set()
    for test, item in items.items():
        collected_files.add(str(item.path))
        # An installed test has the id that its original has in the source.
        collected_files.add(os.path.join(root, test.partition('::')[0]))
    return RuleMatch(source, rule, matches=0, outside=not contains_any(paths, collected_files))


def _terms_of(expression: str) -> list[str]:
    return [word for word in re.findall(r'[^\s()]+', expression) if word not in ('and', 'or', 'not')]


def _keywords_of(item: pytest.Item) -> str:
    return ' '.join(map(str, item.keywords))


def _accidental_matches(terms: list[str], deselected: Mapping[str, pytest.Item]) -> list[str]:
    """The tests that a `-k` expression has probably deselected by accident.

    In such a test, a term matches only inside a word, as `tpu` does in `output`. Or the term is the whole name of
    another test and only the start of this one's, as `test_add` is of `test_address`.
    """
    test_names = {item.name.partition('[')[0].lower() for item in deselected.values()}
    patterns = []
    for term in terms:
        in_any_case = f'(?i:{re.escape(term)})'
        if term.lower() in test_names and term.lower().startswith('test'):
            patterns.append(rf'(?<!\w){in_any_case}(?!\w)')
        else:
            patterns.append(_WORD_START + in_any_case)
    intended = re.compile('|'.join(patterns))

    accidental = []
    for test, item in deselected.items():
        keywords = _keywords_of(item)
        has_term = any(term.lower() in keywords.lower() for term in terms)
        if has_term and not intended.search(keywords):
            accidental.append(test)
    return accidental
