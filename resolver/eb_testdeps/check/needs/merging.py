"""Merge several needs for the same name into one: within a pytest call, and across the calls of a command."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eb_testdeps.check.needs.model import Need
from eb_testdeps.shell.command import Call


def add_need(needs: dict[str, Need], need: Need) -> None:
    """Add a need under its name. Of two needs for a name the stronger is kept, and equally strong ones are joined."""
    earlier = needs.get(need.name)
    if earlier is None:
        needs[need.name] = need
        return
    distribution = need.distribution or earlier.distribution
    if need.strength > earlier.strength:
        needs[need.name] = replace(need, distribution=distribution)
    elif need.strength < earlier.strength:
        needs[need.name] = replace(earlier, distribution=distribution)
    else:
        needs[need.name] = replace(
            earlier,
            modules=tuple(dict.fromkeys(earlier.modules + need.modules)),
            files=earlier.files | need.files,
            distribution=distribution,
            plain=earlier.plain or need.plain,
        )


def merge_calls(calls: Sequence[Call], needs_of_calls: Sequence[dict[str, Need]]) -> dict[str, Need]:
    """The needs of a command, from those of each of its calls. Around ||, only what both sides require is required."""
    needs_by_chain: dict[int, dict[str, Need]] = {}
    for call, call_needs in zip(calls, needs_of_calls):
        chain_needs = needs_by_chain.get(call.chain, {})
        if call.fallback:
            required_by_both = _required_names(chain_needs) & _required_names(call_needs)
            chain_needs = _requiring_only(required_by_both, chain_needs)
            call_needs = _requiring_only(required_by_both, call_needs)
        for need in call_needs.values():
            add_need(chain_needs, need)
        needs_by_chain[call.chain] = chain_needs

    merged: dict[str, Need] = {}
    for chain_needs in needs_by_chain.values():
        for need in chain_needs.values():
            add_need(merged, need)
    return merged


def _required_names(needs: dict[str, Need]) -> set[str]:
    return {name for name, need in needs.items() if need.required}


def _requiring_only(names: set[str], needs: dict[str, Need]) -> dict[str, Need]:
    """A copy of `needs` in which all but `names` are optional."""
    copy = dict(needs)
    for name in needs.keys() - names:
        copy[name] = replace(needs[name], required=False, doubt=None)
    return copy
