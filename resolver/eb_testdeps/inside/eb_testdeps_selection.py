"""Which tests run in this process, and for each of the others, why not."""

from __future__ import annotations

import inspect
import os
import re
import sys
import zlib
from typing import Any, Callable, Generator, Iterator, Sequence

import pytest

_MECHANISMS = {'deselect_by_keyword': '-k', 'deselect_by_mark': '-m'}
#: These leave a test out for this call only, so it still has to run in another.
_POSTPONERS = ('_pytest.cacheprovider', '_pytest.stepwise')


def matcher(rule: str) -> Callable[[str], object]:
    """An id names a folder, a file, a class, or a test with or without its parameters; never a mere prefix."""
    if rule.startswith('glob:'):
        pattern = re.escape(re.sub(r'\*+', '*', rule[5:])).replace(r'\*', '.*').replace(r'\?', '.')
        return re.compile(pattern + r'(?:$|::|\[|/)', re.S).match
    path, separator, rest = rule.partition('::')
    whole = os.path.normpath(path) + separator + rest
    if '[' in rest:
        return whole.__eq__
    inner = (whole + '::', whole + ('[' if rest else '/'))
    return lambda test: test == whole or test.startswith(inner)


class Selector:
    def __init__(self, plan: dict[str, Any], config: pytest.Config) -> None:
        self._plan, self._config = plan, config
        self._names: dict[str, str] = {}
        # Items are no keys: their hash changes when xdist adds a group to their nodeid.
        self._items: dict[str, pytest.Item] = {}
        self._ids: dict[int, tuple[str, pytest.Item]] = {}
        #: Tests that are another process's business.
        self._foreign: set[str] = set()
        self._postponed: set[str] = set()
        self._isolated: list[str] = []
        #: The rule of each deselected test that runs all the same.
        self._tried: dict[str, str] = {}
        self._dropped: dict[str, str] = {}
        self._rules: list[dict[str, Any]] = []
        self._select = None if plan['select'] is None else set(plan['select'])
        self._only = None if plan['only_files'] is None else set(plan['only_files'])
        self._skip, self._exclude = set(plan['skip_files']), set(plan['exclude'])

    def name(self, path: str) -> str:
        """A file's name in ids. pytest's own depends on the folder that it starts in."""
        if path not in self._names:
            real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            bases = [self._plan['root'], *sorted((os.path.realpath(p) for p in sys.path if p), key=len, reverse=True)]
            sites = [base for base in bases[1:] if base.endswith('-packages')]
            inside = (base for base in (*bases[:1], *sites) if (real + '/').startswith(base + '/'))
            self._names[path] = os.path.relpath(real, next(inside, os.path.realpath(self._config.rootpath)))
        return self._names[path]

    def id_of(self, node: Any) -> str:
        known = self._ids.get(id(node))
        if known is not None:
            return known[0]
        _, separator, rest = node.nodeid.partition('::')
        test = f'{self.name(str(node.path))}{separator}{rest}'
        if isinstance(node, pytest.Item):
            self._ids[id(node)], self._items[test] = (test, node), node
        return test

    def _wants_file(self, name: str) -> bool:
        return name not in self._skip and (self._only is None or name in self._only)

    def _ignores(self, path: str) -> bool:
        narrowing = self._skip or self._only is not None
        # pytest 7 finds a package through its __init__.py.
        plain = narrowing and not path.endswith('/__init__.py') and os.path.isfile(path)
        return bool(plain) and not self._wants_file(self.name(path))

    def narrow_arguments(self) -> None:
        """pytest asks no hook about a file that is named on the command line."""
        start = str(self._config.invocation_params.dir)
        self._config.args[:] = [
            a for a in self._config.args if not self._ignores(os.path.join(start, a.partition('::')[0]))
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: os.PathLike[str]) -> bool | None:
        return self._ignores(str(collection_path)) or None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.id_of(item)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_globals.get('__name__', '').startswith((__name__, 'pluggy', '_pytest.config')):
            frame = frame.f_back
        module = frame.f_globals.get('__name__', '') if frame else ''
        if module in _POSTPONERS:
            self._postponed.update(map(self.id_of, items))
        elif frame:
            mechanism = '--deselect' if module == '_pytest.main' else _MECHANISMS.get(frame.f_code.co_name)
            for test in map(self.id_of, items):
                self._dropped.setdefault(test, mechanism or f'code in {os.path.basename(frame.f_code.co_filename)}')

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        yield
        plan = self._plan
        tests = [self.id_of(item) for item in items]  # a plugin may have added some
        if self._select is not None or self._only is not None or self._skip or self._exclude or plan['parts']:
            self._foreign = {test for test in self._items if not self._is_ours(test)}
        ruled = self._apply('deselected_tests', plan['deselect'])
        isolated = self._apply('isolated_tests', plan['isolate'])
        if plan['select_ruled']:
            self._foreign.update(self._items.keys() - ruled.keys())
            self._tried, ruled = ruled, {}
        ours = [test for test in tests if test not in self._foreign]
        dropped = {test: ruled[test] for test in ours if test in ruled}
        self._dropped.update(dropped)
        if dropped:
            self._config.hook.pytest_deselected(items=[self._items[test] for test in dropped])
        self._isolated = [test for test in ours if test in isolated and test not in ruled]
        gone = {*self._foreign, *ruled, *isolated}
        items[:] = [item for item, test in zip(items, tests) if test not in gone]

    def _is_ours(self, test: str) -> bool:
        file = test.partition('::')[0]
        if test in self._exclude or not self._wants_file(file):
            return False
        if self._select is not None and self._select.isdisjoint((test, file)):
            return False
        share = self._plan['parts'].get(file)
        return share is None or share['from'] <= zlib.crc32(test.encode(errors='replace')) % share['of'] < share['to']

    def _apply(self, source: str, rules: list[str]) -> dict[str, str]:
        ruled: dict[str, str] = {}
        for rule in rules:
            matches = matcher(rule)
            found = [test for test, item in self._items.items() if matches(test) or matches(item.nodeid)]
            self._note(source, rule, found)
            for test in found:
                ruled.setdefault(test, rule)
        return ruled

    def _note(self, source: str, rule: str, found: list[str], extra: Sequence[str] = (), **more: Any) -> None:
        matches = sum(test not in self._foreign for test in found)
        self._rules.append(
            dict(source=source, rule=rule, matches=matches, extra=len(extra), examples=extra[:3], **more)
        )

    def summary(self, items: Sequence[pytest.Item]) -> dict[str, Any]:
        self._note_options()
        tests = [self.id_of(item) for item in items]
        elsewhere = {*tests, *self._isolated, *self._foreign}
        cut_short = not tests and not self._dropped and self._config.option.maxfail
        postponed = []
        deselected: dict[str, list[str]] = {}
        for test in (test for test in self._items if test not in elsewhere):
            if test in self._postponed or cut_short:
                postponed.append(test)
            else:
                deselected.setdefault(self._dropped.get(test, 'code in a conftest or plugin'), []).append(test)
        return {
            'tests': tests,
            'isolated': self._isolated,
            'postponed': postponed,
            'deselected': deselected,
            'rules': self._rules,
            'tried': self._tried,
        }

    def _note_options(self) -> None:
        """Find the option that deselected each test, and which of the command's are stale or too broad."""
        option, items = self._config.option, self._items
        command = ' '.join([*map(str, self._config.invocation_params.args), os.environ.get('PYTEST_ADDOPTS', '')])
        for prefix in option.deselect or ():
            found = [test for test, item in items.items() if item.nodeid.startswith(prefix)]
            exact = matcher(prefix)
            if prefix in command:
                extra = [test for test in found if not exact(test) and not exact(items[test].nodeid)]
                self._note('--deselect', prefix, found, extra)
            self._dropped.update({t: f'--deselect {prefix}' for t in found if self._dropped.get(t) == '--deselect'})
        for flag, expression in (('-k', option.keyword), ('-m', option.markexpr)):
            found = [test for test, mechanism in self._dropped.items() if mechanism == flag]
            self._dropped.update(dict.fromkeys(found, f'{flag} {expression}'))
            if not expression or expression not in command:
                continue
            terms = [term for term in re.findall(r'[^\s()]+', expression) if term not in ('and', 'or', 'not')]
            if flag == '-k':
                texts = [' '.join(item.keywords).lower() for item in items.values()]
                unused = [term for term in terms if not any(term.lower() in text for text in texts)]
                extra = list(map(self.id_of, _caught_by_accident(terms, [items[test] for test in found])))
                self._note(flag, expression, found, extra, unused=unused)
            else:
                marks = {mark.name for item in items.values() for mark in item.iter_markers()}
                self._note(flag, expression, found, unused=[t for t in terms if t.isidentifier() and t not in marks])
        for path in filter(command.__contains__, option.ignore or ()):
            exists = os.path.exists(os.path.join(str(self._config.invocation_params.dir), path))
            self._rules.append({'source': '--ignore', 'rule': path, 'matches': int(exists)})


def _caught_by_accident(terms: list[str], dropped: list[pytest.Item]) -> Iterator[pytest.Item]:
    """Tests in which a term matches only inside a word (tpu in output), or only the start of a name that it spells."""
    whole_names = {item.name.partition('[')[0].lower() for item in dropped}
    meant = []
    for term in terms:
        text = f'(?i:{re.escape(term)})'
        if term.lower() in whole_names and term.lower().startswith('test'):
            meant.append(rf'(?<!\w){text}(?!\w)')
        else:
            meant.append(rf'(?:(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z])){text}')
    is_meant = re.compile('|'.join(meant)).search
    for item in dropped:
        names = ' '.join(item.keywords)
        if any(term.lower() in names.lower() for term in terms) and not is_meant(names):
            yield item
