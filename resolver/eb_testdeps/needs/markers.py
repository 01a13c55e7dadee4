"""Environment markers that name extras, as a project's built metadata has them."""

from __future__ import annotations

import re

from packaging.markers import InvalidMarker, Marker

_TERM = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_COMPARISON = re.compile(rf'({_TERM})\s*([<>=!~]=+|[<>]|\bnot\s+in\b|\bin\b)\s*({_TERM})')
#: A marker has no words for true and false.
_CONSTANTS = {True: 'python_version >= "0"', False: 'python_version < "0"'}


def by_extra(marker: str) -> dict[str, str]:
    """The extras for which a marker can hold, each with the condition that is left. The name '' stands for none."""
    extras = [name for match in _COMPARISON.finditer(marker) if (name := _extra_in(match)) is not None]
    if not extras:
        return {'': marker.strip()}
    found = {}
    try:
        for extra in dict.fromkeys(['', *extras]):
            if Marker(_given(marker, extra, others=False)).evaluate():
                found[extra] = ''
            elif Marker(_given(marker, extra, others=True)).evaluate():
                found[extra] = _given(marker, extra).strip().removesuffix(f' and {_CONSTANTS[True]}')
    except (InvalidMarker, RecursionError):  # reading the requirement will say so
        return {extras[0]: marker.strip()}
    return found


def _extra_in(comparison: re.Match[str]) -> str | None:
    left, _, right = comparison.groups()
    if 'extra' not in (left, right):
        return None
    return (right if left == 'extra' else left).strip('\'"')


def _given(marker: str, extra: str, others: bool | None = None) -> str:
    """The marker with that extra chosen. `others` is the truth of all other comparisons; None leaves them open."""

    def decide(comparison: re.Match[str]) -> str:
        named = _extra_in(comparison)
        if named is not None:
            return _CONSTANTS[(named == extra) == (comparison[2] == '==')]
        return comparison[0] if others is None else _CONSTANTS[others]

    return _COMPARISON.sub(decide, marker)
