"""The needs of several pytest calls as those of one command."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from eb_testdeps.needs.model import Need
from eb_testdeps.shell.command import Call


def add_need(needs: dict[str, Need], need: Need) -> None:
    """Keep the stronger of two needs for one name, with what is known from both."""
    other = needs.setdefault(need.name, need)
    kept = max(other, need, key=lambda each: each.strength)
    if need.strength == other.strength:
        modules = tuple(dict.fromkeys(other.modules + need.modules))
        kept = replace(other, modules=modules, files=other.files | need.files, plain=other.plain or need.plain)
    needs[need.name] = replace(kept, distribution=need.distribution or other.distribution)


def join_calls(calls: Sequence[Call], each: Iterable[dict[str, Need]]) -> dict[str, Need]:
    """Join the calls' needs. Around ||, only what both sides need is required."""
    chains: dict[int, dict[str, Need]] = {}
    for call, needs in zip(calls, each):
        chain = chains.setdefault(call.chain, {})
        if call.fallback:
            both = {name for name, need in needs.items() if need.required and name in chain and chain[name].required}
            for side in (chain, needs):
                side.update(
                    {name: replace(n, required=False, doubt=None) for name, n in side.items() if name not in both}
                )
        for need in needs.values():
            add_need(chain, need)
    joined: dict[str, Need] = {}
    for need in (need for chain in chains.values() for need in chain.values()):
        add_need(joined, need)
    return joined
