"""pytest's `--deselect` as our rules. It matches by prefix, and an id in `deselected_tests` does not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from eb_testdeps.support.files import MIB, read_text

_UNSURE = (
    '--deselect also drops tests whose id merely starts with its value; those will now run (--source looks for them)'
)


def as_rules(prefixes: Sequence[str], root: str | None) -> tuple[list[str], list[str]]:
    """The rules, each a glob where the prefix matches more than its own id; and a note if the source was lacking."""
    matches_more = {prefix: _matches_more(prefix, root) for prefix in prefixes}
    rules = [f'glob:{prefix}*' if matches_more[prefix] else prefix for prefix in prefixes]
    return rules, [_UNSURE] if None in matches_more.values() else []


def _matches_more(prefix: str, root: str | None) -> bool | None:
    """None if only the source could tell."""
    file, _, rest = prefix.partition('::')
    path = Path(root or '/', file)
    if not rest:
        is_only_match = root is not None and list(path.parent.glob(f'{path.name}*')) == [path]
        return not prefix.endswith(('.py', '/')) and not is_only_match
    if '[' in rest or rest.endswith(':'):
        return not rest.endswith(']')
    if not root or not path.is_file():
        return None
    name = rest.rpartition('::')[2]
    return bool(re.search(rf'(def|class)\s+{re.escape(name)}\w', read_text(path, 16 * MIB)))
