"""The findings that a site has accepted, so that its CI fails only on new ones."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from eb_testdeps.model.findings import Finding
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text, write_atomically
from eb_testdeps.support.shapes import NOTHING, Fields, ListOf, check_shape

#: What a finding is known by. Its wording and the versions in it may change without making it a new one.
_IDENTITY = ('easyconfig', 'code', 'severity', 'package')
_SHAPE = Fields({'findings': ListOf(Fields(dict.fromkeys(_IDENTITY, (str, NOTHING))))}, required=('findings',))


class Baseline:
    """Accepted findings. One that was there twice is accepted twice."""

    def __init__(self, entries: Iterable[Mapping[str, Any]] = ()) -> None:
        self._accepted = Counter(map(_identity, entries))

    @classmethod
    def load(cls, path: Path) -> Baseline:
        """Read what `write_baseline` has written, or an audit's JSON."""
        text = read_text(path, 256 * MIB)
        try:
            data = json.loads(text)
            check_shape(data, _SHAPE, '')
        except (InputError, ValueError, RecursionError) as error:
            where = f'{path}:{error.lineno}' if isinstance(error, json.JSONDecodeError) else path
            raise InputError(f'{where}: not a baseline; write one with --write-baseline') from error
        return cls(data['findings'])

    def new_among(self, findings: Iterable[Finding]) -> list[Finding]:
        """The findings that are not accepted."""
        left, new = self._accepted.copy(), []
        for finding in findings:
            identity = _identity(finding.to_json())
            left[identity] -= 1
            if left[identity] < 0:
                new.append(finding)
        return new


def write_baseline(path: Path, findings: Iterable[Finding]) -> None:
    """Accept these findings."""
    data = {'schema': 1, 'findings': [finding.to_json() for finding in findings]}
    write_atomically(path, json.dumps(data, indent=1) + '\n')


def _identity(entry: Mapping[str, Any]) -> tuple[str | None, ...]:
    return tuple(entry.get(key) for key in _IDENTITY)
