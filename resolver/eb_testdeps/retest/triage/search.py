"""Narrow down a list of suspects, such as tests or variables, to those that have an effect. Their order is kept."""

from __future__ import annotations

from collections.abc import Callable

Suspects = tuple[str, ...]
#: Tells whether some suspects together have the effect. It should cache its answers, since questions are repeated.
HasEffect = Callable[[Suspects], bool]


def bisect(suspects: Suspects, has_effect: HasEffect) -> Suspects:
    """The single suspect that has the effect, if there is one.

    Only one half is tried at each step, so the caller must confirm the result.
    """
    while len(suspects) > 1:
        first_half, second_half = _halves(suspects)
        suspects = second_half if has_effect(second_half) else first_half
    return suspects


def culprits(suspects: Suspects, has_effect: HasEffect) -> Suspects:
    """Reduce suspects that have the effect together to a subset that has it too, and of which none can be left out."""
    single = bisect(suspects, has_effect)
    if has_effect(single):
        return single

    def in_original_order(chosen: Suspects) -> Suspects:
        members = set(chosen)
        return tuple(suspect for suspect in suspects if suspect in members)

    def has_effect_in_order(chosen: Suspects) -> bool:
        return has_effect(in_original_order(chosen))

    return in_original_order(_needed_besides((), suspects, has_effect_in_order))


def _needed_besides(given: Suspects, suspects: Suspects, has_effect: HasEffect) -> Suspects:
    """The suspects that must join the `given` ones, which do not have the effect by themselves."""
    if len(suspects) == 1:
        return suspects
    first_half, second_half = _halves(suspects)
    for half in (second_half, first_half):
        if has_effect(given + half):
            return _needed_besides(given, half, has_effect)
    from_first_half = _needed_besides(given + second_half, first_half, has_effect)
    from_second_half = _needed_besides(given + from_first_half, second_half, has_effect)
    return from_first_half + from_second_half


def _halves(suspects: Suspects) -> tuple[Suspects, Suspects]:
    middle = (len(suspects) + 1) // 2
    return suspects[:middle], suspects[middle:]
