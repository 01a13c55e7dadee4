"""A scan accuses, pytest convicts: a missing or broken import stops the tests only if real collection fails by it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from eb_testdeps.needs.imports import GUARDED
from eb_testdeps.needs.model import CallNeeds, Need, Needs
from eb_testdeps.supply.model import ImportFailure, Supply
from eb_testdeps.verdict.reproduce import Hearing, Stage, collect, obstacle


class _Ruling(Enum):
    #: pytest has failed, and shows this fault.
    SHOWN = auto()
    #: Its files have failed before they came to it.
    MASKED = auto()
    #: A file that imports it was collected, so something supplies it.
    SUPPLIED = auto()
    #: Its files are skipped, or left out.
    AVOIDED = auto()
    UNKNOWN = auto()


class _Suspect(NamedTuple):
    need: Need
    #: None if it is missing.
    failure: ImportFailure | None


def confirmed(needs: Needs, supply: Supply, stage: Stage) -> tuple[Needs, Supply]:
    """Both as pytest has found them. Starts no pytest if nothing is suspected."""
    suspects = _suspects(needs, supply)
    rulings: dict[str, list[_Ruling]] = {name: [] for name in suspects}
    doubts: dict[str, str] = {}
    for call in needs.calls:
        still_open = (name for name in suspects if set(rulings[name]) <= {_Ruling.SHOWN, _Ruling.MASKED})
        own = [suspects[name] for name in still_open if call in _deciding_calls(needs.calls, name)]
        if own and (why := obstacle(call)):
            doubts.update(dict.fromkeys((suspect.need.name for suspect in own), why))
        elif own:
            hearing = collect(call.call, stage, [call.witnesses[suspect.need.name] for suspect in own])
            for suspect in own:
                rulings[suspect.need.name].append(_ruling(suspect, call, hearing))
    stops = any(name not in doubts and set(own) == {_Ruling.SHOWN} for name, own in rulings.items())
    imports, cleared = [], set()
    for need in needs.imports:
        if need.name in doubts:
            need = replace(need, doubt=doubts[need.name])
        elif need.name in rulings:
            need = _after_rulings(need, set(rulings[need.name]), stops)
            cleared.update([need.name] if not need.required or _Ruling.SUPPLIED in rulings[need.name] else [])
        imports.append(need)
    supplied = {name for name, own in rulings.items() if _Ruling.SUPPLIED in own}
    failures = tuple(failure for failure in supply.failures if failure.module.partition('.')[0] not in cleared)
    supply = replace(supply, importable=supply.importable | supplied, failures=failures)
    return replace(needs, imports=tuple(imports)), supply


def _suspects(needs: Needs, supply: Supply) -> dict[str, _Suspect]:
    found = {}
    for need in (need for need in needs.imports if need.required):
        failure = next((failure for failure in supply.failures if failure.module in need.modules), None)
        if failure or not supply.meets(need):
            found[need.name] = _Suspect(need, failure)
    return found


def _deciding_calls(calls: Sequence[CallNeeds], name: str) -> list[CallNeeds]:
    """The first call that needs a name, with those that run in its place if it fails."""
    first, *others = [each for each in calls if name in each.witnesses]
    return [first, *(each for each in others if each.call.fallback and each.call.chain == first.call.chain)]


def _after_rulings(need: Need, rulings: set[_Ruling], stops: bool) -> Need:
    """`stops` says that another fault is confirmed. The fixes of those that it masks are then given along with it."""
    if rulings == {_Ruling.SHOWN}:
        return replace(need, doubt=None)
    if stops and need.plain and rulings <= {_Ruling.SHOWN, _Ruling.MASKED}:
        return need
    if rulings == {_Ruling.AVOIDED}:
        return replace(need, required=False, doubt=None, how=GUARDED)
    if _Ruling.MASKED in rulings:
        return replace(need, doubt='pytest fails by something else before it comes to that')
    return replace(need, doubt='pytest does not fail by it when it collects')


def _ruling(suspect: _Suspect, call: CallNeeds, hearing: Hearing) -> _Ruling:
    finished = hearing.finished
    if finished.status is None:
        return _Ruling.UNKNOWN
    errors = [file.error for file in hearing.files if file.outcome == 'failed']
    has_broken_down = finished.status not in (0, 2, 5) or not hearing.files and finished.status == 2
    if has_broken_down:
        errors.append(finished.errors + finished.output)
    crashed = suspect.failure and suspect.failure.signal == finished.status - 128
    if crashed or any(_shows(suspect, error) for error in errors):
        return _Ruling.SHOWN
    witnesses = set(map(os.path.realpath, call.witnesses[suspect.need.name]))
    outcomes = {file.outcome for file in hearing.files if file.path in witnesses}
    if 'passed' in outcomes:
        return _Ruling.SUPPLIED
    if errors:
        return _Ruling.MASKED
    return _Ruling.AVOIDED if witnesses and hearing.files else _Ruling.UNKNOWN


def _shows(suspect: _Suspect, error: str) -> bool:
    """Whether an error of pytest's is the one that the suspect would cause."""
    if suspect.failure:
        kind, _, message = suspect.failure.error.partition(': ')
        return (message.strip().partition('\n')[0] or kind) in error
    absent = rf"""No module named ['"]?{re.escape(suspect.need.name)}(?![\w-])"""
    return bool(re.search(suspect.need.symptom or absent, error))
