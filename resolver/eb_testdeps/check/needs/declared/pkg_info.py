"""Read the requirements in a project's built metadata: PKG-INFO in an sdist, or METADATA in a wheel.

These files have one flat list. A requirement belongs to an extra by its marker, as in
`pytest; python_version < "3.12" and extra == "test"`.
"""

from __future__ import annotations

import re

from packaging.markers import InvalidMarker, Marker

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile
from eb_testdeps.support.text import joined

_OPERAND = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_COMPARISON = re.compile(rf'({_OPERAND})\s*([<>=!~]=+|[<>]|\bnot\s+in\b|\bin\b)\s*({_OPERAND})')
# A marker has no words for true and false.
_TRUE = 'python_version >= "0"'
_FALSE = 'python_version < "0"'


def read(file: ProjectFile, project: Project) -> None:
    headers = file.text.partition('\n\n')[0]
    for index, header in enumerate(headers.split('\n')):
        key, _, value = header.partition(':')
        if key.lower() == 'name':
            project.name = value.strip()
        elif key.lower() == 'requires-dist':
            requirement, _, marker = value.partition(';')
            for extra, remaining_marker in _split_by_extra(marker).items():
                line = Line(joined('; ', requirement, remaining_marker), file.where(index))
                project.add_requirements([line], extra)


def read_requires(file: ProjectFile, project: Project) -> None:
    """Read the requires.txt in which setuptools before 68.2 keeps them instead. Its headings are `[extra:marker]`."""
    extra = marker = ''
    for index, text in enumerate(file.text.split('\n')):
        if text.startswith('['):
            extra, _, marker = text.strip('[] ').partition(':')
        elif text.strip():
            project.add_requirements([Line(joined('; ', text, marker), file.where(index))], extra)


def _split_by_extra(marker: str) -> dict[str, str]:
    """The extras for which a marker can hold, each with the marker that then remains. '' stands for no extra."""
    extras = []
    for comparison in _COMPARISON.finditer(marker):
        extra = _compared_extra(comparison)
        if extra is not None:
            extras.append(extra)
    if not extras:
        return {'': marker.strip()}

    remaining_markers = {}
    try:
        for extra in dict.fromkeys(['', *extras]):
            # Markers have no `not`, so it is enough to try all other comparisons as false, and all as true.
            if Marker(_for_extra(marker, extra, other_comparisons=_FALSE)).evaluate():
                remaining_markers[extra] = ''
            elif Marker(_for_extra(marker, extra, other_comparisons=_TRUE)).evaluate():
                remaining_markers[extra] = _for_extra(marker, extra).strip().removesuffix(f' and {_TRUE}')
    except (InvalidMarker, RecursionError):  # this is reported when the requirement is parsed
        return {extras[0]: marker.strip()}
    return remaining_markers


def _compared_extra(comparison: re.Match[str]) -> str | None:
    """The name that a comparison compares `extra` with; None if it compares something else."""
    left, _, right = comparison.groups()
    if left == 'extra':
        return right.strip('\'"')
    if right == 'extra':
        return left.strip('\'"')
    return None


def _for_extra(marker: str, extra: str, other_comparisons: str | None = None) -> str:
    """A marker with its comparisons of `extra` decided. All others are replaced by `other_comparisons`, if given."""

    def decide(comparison: re.Match[str]) -> str:
        compared_extra = _compared_extra(comparison)
        if compared_extra is None:
            return other_comparisons or comparison[0]
        if comparison[2] == '==':
            return _TRUE if compared_extra == extra else _FALSE
        return _TRUE if compared_extra != extra else _FALSE

    return _COMPARISON.sub(decide, marker)
