"""Skipped tests, sorted by what would make them run. Only the words of their reasons tell."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import spellings
from eb_testdeps.record.causes import Cause, by_cause
from eb_testdeps.record.model import Record

_NOT_IMPORTED = re.compile(r"(?:could not import|^module) '([A-Za-z_]\w*)")
_ADVICE = re.compile(r'\b[Ii]nstall (?:the )?(?!it |them |this )([A-Za-z][\w-]*) (?:if|to|in order) ')
#: Without one of these, a package's name is only a word, as in "makes network requests".
_LACKS = re.compile(r'(?i)requir|need|import|install|missing|available|found|without|\bno\b|[<>]=? ?\d')
_DEVICES = re.compile(r'(?i)\b(device|gpu|rank)s?\b|multi.?(gpu|device)|device.count')
_HARDWARE = re.compile(
    r'(?i)(?<![a-z])([cgtx]pus?|cuda|cudnn|rocm|nvidia|amd|accelerators?|hardware|sm_?\d\d\w*)(?![a-z])'
)
#: As in "2 devices" or "multiple GPUs", but not "requires TPU devices".
_SEVERAL = re.compile(r'(?i)\b([2-9]|\d\d+|two|three|four|eight|enough|more|multi\w*|several)\b|>\s*1|multi')
_UNMET = (Code.MISSING_OPTIONAL, Code.VERSION_MISMATCH)


class Want(Enum):
    """What skipped tests lack, from what an admin can supply most easily."""

    PACKAGE = 'a package'
    DEVICES = 'more devices'
    HARDWARE = 'other hardware'
    UNKNOWN = 'something else'


@dataclass(frozen=True)
class Skips:
    """The skipped tests that lack the same thing."""

    want: Want
    #: Their reasons, the commonest first.
    causes: tuple[Cause, ...]
    package: str = ''
    #: What the check has said of that package, if it found it missing or of the wrong version.
    finding: Finding | None = None

    @property
    def count(self) -> int:
        """How many tests these are."""
        return sum(len(cause.tests) for cause in self.causes)


def sorted_skips(record: Record) -> list[Skips]:
    """The record's skips: one entry for each package that they lack, and one for each other want."""
    missing = {f.package: f for f in record.findings if f.package and f.code in _UNMET}
    names = {spelling: package for package in missing for spelling in spellings(package)}
    names.pop('test', None)  # pytest without its py, as in "test requires a GPU"
    groups: dict[tuple[Want, str], list[Cause]] = {}
    for cause in by_cause(record.having('skipped')):
        package = _package_in(cause.message, names)
        want = Want.PACKAGE if package else _machine_in(cause.message)
        groups.setdefault((want, package), []).append(cause)
    skips = [Skips(want, tuple(causes), package, missing.get(package)) for (want, package), causes in groups.items()]
    return sorted(skips, key=lambda each: (list(Want).index(each.want), -each.count))


def _package_in(reason: str, missing: dict[str, str]) -> str:
    """The module that could not be imported, or a missing package that is named. `missing` has those by spelling."""
    refused = _NOT_IMPORTED.search(reason)
    module = missing_module(reason) or (refused[1] if refused else '')
    if not module and (advice := _ADVICE.search(reason)):
        module = advice[1].lower()
    if not module and not _LACKS.search(reason):
        return ''
    words = (word.lower().replace('_', '-') for word in ([module] if module else re.findall(r'[\w-]+', reason)))
    return next((missing[word] for word in words if word in missing), module)


def _machine_in(reason: str) -> Want:
    if _DEVICES.search(reason) and _SEVERAL.search(reason):
        return Want.DEVICES
    return Want.HARDWARE if _HARDWARE.search(reason) else Want.UNKNOWN
