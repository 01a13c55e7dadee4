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
        self._ids: dict[pytest.Item, str] = {}
        #: Tests that are another process's business.
        self._foreign: set[pytest.Item] = set()
        self._postponed: set[pytest.Item] = set()
        self._isolated: list[str] = []
        #: The rule of each deselected test that runs all the same.
        self._tried: dict[str, str] = {}
        self._dropped: dict[pytest.Item, str] = {}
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
        known = self._ids.get(node)
        if known is not None:
            return known
        _, separator, rest = node.nodeid.partition('::')
        return f'{self.name(str(node.path))}{separator}{rest}'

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
        self._ids[item] = self.id_of(item)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_globals.get('__name__', '').startswith((__name__, 'pluggy', '_pytest.config')):
            frame = frame.f_back
        module = frame.f_globals.get('__name__', '') if frame else ''
        if module in _POSTPONERS:
            self._postponed.update(items)
        elif frame:
            mechanism = '--deselect' if module == '_pytest.main' else _MECHANISMS.get(frame.f_code.co_name)
            for item in items:
                self._dropped.setdefault(item, mechanism or f'code in {os.path.basename(frame.f_code.co_filename)}')

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        yield
        plan = self._plan
        for item in items:  # a plugin may have added some
            self._ids.setdefault(item, self.id_of(item))
        if self._select is not None or self._only is not None or self._skip or self._exclude or plan['parts']:
            self._foreign = {item for item, test in self._ids.items() if not self._is_ours(test)}
        ruled = self._apply('deselected_tests', plan['deselect'])
        isolated = self._apply('isolated_tests', plan['isolate'])
        if plan['select_ruled']:
            self._foreign.update(item for item in self._ids if item not in ruled)
            self._tried, ruled = {self._ids[item]: rule for item, rule in ruled.items()}, {}
        ours = [item for item in items if item not in self._foreign]
        self._dropped.update({item: ruled[item] for item in ours if item in ruled})
        if any(item in ruled for item in ours):
            self._config.hook.pytest_deselected(items=[item for item in ours if item in ruled])
        self._isolated = [self._ids[item] for item in ours if item in isolated and item not in ruled]
        items[:] = [item for item in ours if item not in ruled and item not in isolated]

    def _is_ours(self, test: str) -> bool:
        file = test.partition('::')[0]
        if test in self._exclude or not self._wants_file(file):
            return False
        if self._select is not None and self._select.isdisjoint((test, file)):
            return False
        share = self._plan['parts'].get(file)
        return share is None or share['from'] <= zlib.crc32(test.encode(errors='replace')) % share['of'] < share['to']

    def _apply(self, source: str, rules: list[str]) -> dict[pytest.Item, str]:
        ruled: dict[pytest.Item, str] = {}
        for rule in rules:
            matches = matcher(rule)
            found = [item for item, test in self._ids.items() if matches(test) or matches(item.nodeid)]
            self._note(source, rule, found)
            for item in found:
                ruled.setdefault(item, rule)
        return ruled

    def _note(
        self, source: str, rule: str, found: list[pytest.Item], extra: Sequence[pytest.Item] = (), **more: Any
    ) -> None:
        matches = sum(item not in self._foreign for item in found)
        examples = [self._ids[item] for item in extra[:3]]
        self._rules.append(dict(source=source, rule=rule, matches=matches, extra=len(extra), examples=examples, **more))

    def summary(self, items: Sequence[pytest.Item]) -> dict[str, Any]:
        self._note_options()
        running, isolated = set(items), set(self._isolated)
        postponed = []
        deselected: dict[str, list[str]] = {}
        for item, test in self._ids.items():
            if item in running or item in self._foreign or test in isolated:
                continue
            if item in self._postponed or not running and not self._dropped and self._config.option.maxfail:
                postponed.append(test)
            else:
                deselected.setdefault(self._dropped.get(item, 'code in a conftest or plugin'), []).append(test)
        return {
            'tests': [self.id_of(item) for item in items],
            'isolated': self._isolated,
            'postponed': postponed,
            'deselected': deselected,
            'rules': self._rules,
            'tried': self._tried,
        }

    def _note_options(self) -> None:
        """Find the option that deselected each test, and which of the command's are stale or too broad."""
        option = self._config.option
        command = ' '.join([*map(str, self._config.invocation_params.args), os.environ.get('PYTEST_ADDOPTS', '')])
        by_mechanism: dict[str, list[pytest.Item]] = {}
        for item, mechanism in self._dropped.items():
            by_mechanism.setdefault(mechanism, []).append(item)
        for prefix in option.deselect or ():
            found = [item for item in self._ids if item.nodeid.startswith(prefix)]
            exact = matcher(prefix)
            if prefix in command:
                self._note('--deselect', prefix, found, [item for item in found if not exact(item.nodeid)])
            self._dropped.update({i: f'--deselect {prefix}' for i in found if self._dropped.get(i) == '--deselect'})
        for flag, expression in (('-k', option.keyword), ('-m', option.markexpr)):
            found = by_mechanism.get(flag, [])
            self._dropped.update(dict.fromkeys(found, f'{flag} {expression}'))
            if expression and expression in command:
                terms = [term for term in re.findall(r'[^\s()]+', expression) if term not in ('and', 'or', 'not')]
                if flag == '-k':
                    texts = [' '.join(item.keywords).lower() for item in self._ids]
                    unused = [term for term in terms if not any(term.lower() in text for text in texts)]
                    self._note(flag, expression, found, list(_caught_by_accident(terms, found)), unused=unused)
                else:
                    marks = {mark.name for item in self._ids for mark in item.iter_markers()}
                    self._note(
                        flag, expression, found, unused=[t for t in terms if t.isidentifier() and t not in marks]
                    )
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
