"""Narrow down suspects to those that have an effect. Their order is always kept."""

from __future__ import annotations

from collections.abc import Callable

Suspects = tuple[str, ...]
#: Whether these suspects together have the effect. It must remember its answers, as it is asked again.
Shows = Callable[[Suspects], bool]


def bisected(suspects: Suspects, shows: Shows) -> Suspects:
    """The one suspect that has the effect, if one has. Only one half is tried at each step, so this needs a proof."""
    while len(suspects) > 1:
        first, second = _halves(suspects)
        suspects = second if shows(second) else first
    return suspects


def culprits(suspects: Suspects, shows: Shows) -> Suspects:
    """Of suspects that have the effect together, some that have it too, and of which none can be left out."""
    one = bisected(suspects, shows)
    if shows(one):
        return one

    def in_order(chosen: Suspects) -> Suspects:
        wanted = set(chosen)
        return tuple(suspect for suspect in suspects if suspect in wanted)

    return in_order(_needed(suspects, (), lambda chosen: shows(in_order(chosen))))


def _needed(suspects: Suspects, given: Suspects, shows: Shows) -> Suspects:
    """Those that must join the `given` ones, which do not have the effect by themselves."""
    if len(suspects) == 1:
        return suspects
    first, second = _halves(suspects)
    for half in (second, first):
        if shows(given + half):
            return _needed(half, given, shows)
    of_first = _needed(first, given + second, shows)
    return of_first + _needed(second, given + of_first, shows)


def _halves(suspects: Suspects) -> tuple[Suspects, Suspects]:
    middle = (len(suspects) + 1) // 2
    return suspects[:middle], suspects[middle:]
