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

#: The keys that identify a finding. Its wording, and the versions in it, may change without making it a new one.
_IDENTITY_KEYS = ('easyconfig', 'code', 'severity', 'package')
_FINDING_SHAPE = Fields(dict.fromkeys(_IDENTITY_KEYS, (str, NOTHING)))
_FILE_SHAPE = Fields({'findings': ListOf(_FINDING_SHAPE)}, required=('findings',))


class Baseline:
    """Accepted findings. A finding that the baseline has twice is accepted twice, but not a third time."""

    def __init__(self, entries: Iterable[Mapping[str, Any]] = ()) -> None:
        self._accepted = Counter(map(_identity, entries))

    @classmethod
    def load(cls, path: Path) -> Baseline:
        """Read a file from `write_baseline`, or the JSON output of an audit."""
        text = read_text(path, 256 * MIB)
        problem = 'not a baseline; write one with --write-baseline'
        try:
            data = json.loads(text)
            check_shape(data, _FILE_SHAPE, '')
        except json.JSONDecodeError as error:
            raise InputError(f'{path}:{error.lineno}: {problem}') from error
        except (InputError, ValueError, RecursionError) as error:
            raise InputError(f'{path}: {problem}') from error
        return cls(data['findings'])

    def new_among(self, findings: Iterable[Finding]) -> list[Finding]:
        """The findings that the baseline does not accept."""
        remaining = self._accepted.copy()
        new_findings = []
        for finding in findings:
            identity = _identity(finding.to_json())
            if remaining[identity] > 0:
                remaining[identity] -= 1
            else:
                new_findings.append(finding)
        return new_findings


def write_baseline(path: Path, findings: Iterable[Finding]) -> None:
    """Write a baseline that accepts these findings."""
    data = {'schema': 1, 'findings': [finding.to_json() for finding in findings]}
    write_atomically(path, json.dumps(data, indent=1) + '\n')


def _identity(entry: Mapping[str, Any]) -> tuple[str | None, ...]:
    return tuple(entry.get(key) for key in _IDENTITY_KEYS)
