"""Whether a module is of no use to a bundle's components, so that it may be added, replaced or dropped.

Nothing records what a build has read. So this asks for all the signs that there are, and refuses where one is lacking.
"""

from __future__ import annotations

import importlib.metadata
import re
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.check.needs.declared.for_building import build_needs
from eb_testdeps.check.supply.modules import variable_name
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.model import Record

_COMPILED = re.compile(r'.*\.(so(\.\d+)*|a|h|hpp|mod)')
#: A package is built with these even if it names none.
_ALWAYS_NEEDED = ('pip', 'setuptools', 'wheel')


@dataclass(frozen=True)
class KeptPart:
    """What is known of how the installed part was built."""

    #: The record of the tests that have failed.
    record: Record
    #: The folders with its unpacked sources.
    sources: list[Path]
    #: Its parameters, as text.
    recipe: str

    def why_needed(self, module: str, root: str, was_loaded: bool) -> str | None:
        """Why that module may go into it; None if all signs say that it is only for the tests."""
        folders = [str(folder) for folder in Path(root).glob('lib*/python*/site-packages')] if root else []
        distributions = list(importlib.metadata.distributions(path=folders))
        names = {canonical(each.metadata['Name'] or '') for each in distributions}
        if not distributions:
            return 'it is no Python package, or is gone'
        if any(_COMPILED.fullmatch(path.name) for path in Path(root).rglob('*')):
            return 'it has compiled code or headers'
        names |= {canonical(path.stem) for folder in folders for path in Path(folder).iterdir()}  # as they are imported
        if needed := names & set(_ALWAYS_NEEDED).union(*map(build_needs, self.sources)):
            return f'{min(needed)} is needed for building'
        if self._mentions(module, names):
            return 'the commands of the installed part use it'
        is_plugin = any(entry.group == 'pytest11' for each in distributions for entry in each.entry_points)
        is_used_by_tests = is_plugin or any(package.get('module') == module for package in self.record.packages)
        if was_loaded and not is_used_by_tests:
            return 'the tests do not use it, so the build must'
        return None

    def _mentions(self, module: str, names: set[str]) -> bool:
        variable = re.escape(variable_name(without_version(module).rpartition('/')[2]))
        imported = '|'.join(re.escape(name.replace('-', '_')) for name in names)
        return bool(re.search(rf'EB(ROOT|VERSION){variable}\b|(import|from|-m) (?i:{imported})\b', self.recipe))
