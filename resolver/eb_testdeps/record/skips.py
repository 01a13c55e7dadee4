"""Group skipped tests by what would make them run. This is a guess from the words of their reasons."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import spellings
from eb_testdeps.record.causes import Cause, by_cause
from eb_testdeps.record.model import Record

#: The reasons that `pytest.importorskip` gives.
_IMPORTORSKIP = re.compile(r"(?:could not import|^module) '([A-Za-z_]\w*)")
#: As in "install matplotlib to run this test".
_ADVICE_TO_INSTALL = re.compile(r'\b[Ii]nstall (?:the )?(?!it |them |this )([A-Za-z][\w-]*) (?:if|to|in order) ')
#: Without one of these, a package's name is only a word, as in "makes network requests".
_SAYS_MISSING = re.compile(r'(?i)requir|need|import|install|missing|available|found|without|\bno\b|[<>]=? ?\d')
_DEVICES = re.compile(r'(?i)\b(device|gpu|rank)s?\b|multi.?(gpu|device)|device.count')
_HARDWARE = re.compile(
    r'(?i)(?<![a-z])([cgtx]pus?|cuda|cudnn|rocm|nvidia|amd|accelerators?|hardware|sm_?\d\d\w*)(?![a-z])'
)
#: As in "2 devices" or "multiple GPUs", but not "requires TPU devices".
_SEVERAL = re.compile(r'(?i)\b([2-9]|\d\d+|two|three|four|eight|enough|more|multi\w*|several)\b|>\s*1|multi')


class SkipCategory(Enum):
    """What skipped tests need, in the order of how easily an admin can supply it."""

    PACKAGE = 'a package'
    DEVICES = 'more devices'
    HARDWARE = 'other hardware'
    UNKNOWN = 'something else'


@dataclass(frozen=True)
class Skips:
    """The skipped tests that need the same thing."""

    category: SkipCategory
    #: The tests by their reason, the commonest first.
    causes: tuple[Cause, ...]
    package: str = ''
    #: The finding that this package is missing or has the wrong version, if the check has made one.
    finding: Finding | None = None

    @property
    def count(self) -> int:
        """The number of tests."""
        return sum(len(cause.tests) for cause in self.causes)


def sorted_skips(record: Record) -> list[Skips]:
    """Group a record's skipped tests: one entry for each package that they need, and one for each other category."""
    finding_by_package = {}
    for finding in record.findings:
        if finding.package and finding.code in (Code.MISSING_OPTIONAL, Code.VERSION_MISMATCH):
            finding_by_package[finding.package] = finding
    missing_packages = _by_spelling(finding_by_package)

    groups: dict[tuple[SkipCategory, str], list[Cause]] = defaultdict(list)
    for cause in by_cause(record.having('skipped')):
        package = _package_named_in(cause.message, missing_packages)
        if package:
            groups[SkipCategory.PACKAGE, package].append(cause)
        else:
            groups[_hardware_category(cause.message), ''].append(cause)

    all_skips = []
    for (category, package), causes in groups.items():
        all_skips.append(Skips(category, tuple(causes), package, finding_by_package.get(package)))
    categories = list(SkipCategory)
    return sorted(all_skips, key=lambda skips: (categories.index(skips.category), -skips.count))


def _by_spelling(packages: Iterable[str]) -> dict[str, str]:
    """Map each name that a reason may use for one of these packages to that package."""
    by_spelling = {}
    for package in packages:
        for spelling in spellings(package):
            by_spelling[spelling] = package
    by_spelling.pop('test', None)  # pytest without its "py", but a plain word in "test requires a GPU"
    return by_spelling


def _package_named_in(reason: str, missing_packages: Mapping[str, str]) -> str:
    """The missing package that a reason names, or else the module that it asks for; empty if there is neither."""
    module = _module_asked_for(reason)
    if module:
        words = [module]
    elif _SAYS_MISSING.search(reason):
        words = re.findall(r'[\w-]+', reason)
    else:
        return ''
    for word in words:
        spelling = word.lower().replace('_', '-')
        if spelling in missing_packages:
            return missing_packages[spelling]
    return module


def _module_asked_for(reason: str) -> str:
    """The module that could not be imported, or that the reason tells the user to install; empty if there is none."""
    if module := missing_module(reason):
        return module
    if match := _IMPORTORSKIP.search(reason):
        return match[1]
    if match := _ADVICE_TO_INSTALL.search(reason):
        return match[1].lower()
    return ''


def _hardware_category(reason: str) -> SkipCategory:
    if _DEVICES.search(reason) and _SEVERAL.search(reason):
        return SkipCategory.DEVICES
    if _HARDWARE.search(reason):
        return SkipCategory.HARDWARE
    return SkipCategory.UNKNOWN
