"""A scan accuses, pytest convicts: a missing or broken import stops the tests only if real collection fails by it.

The imports that reading the source accuses, and what pytest's errors make of them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, Optional

from eb_testdeps.check.collect import CollectResult, Stage, collect, nearest_repeatable, obstacle
from eb_testdeps.check.needs.imports.scan import CONDITIONAL, GUARDED, REQUIRED
from eb_testdeps.check.needs.model import CallNeeds, Need, Needs
from eb_testdeps.check.supply.model import ImportFailure, Supply
from eb_testdeps.check.waivers import is_waived
from eb_testdeps.inside.protocol import PACKAGE
from eb_testdeps.model.findings import ERROR, Code, Finding, undecided
from eb_testdeps.model.hints import NO_MODULE, cause_in
from eb_testdeps.model.names import canonical
from eb_testdeps.support.files import names_in
from eb_testdeps.support.text import one_line, some


class Suspect(NamedTuple):
    """An import that may fail."""

    need: Need
    #: None if it is missing.
    failure: ImportFailure | None

    @property
    def symptom(self) -> str:
        """A pattern for the error that it would cause in pytest."""
        if self.failure:
            kind, _, message = self.failure.error.partition(': ')
            return re.escape(message.strip().partition('\n')[0] or kind)
        return self.need.symptom or rf"""No module named ['"]?{re.escape(self.need.name)}(?![\w-])"""

    def is_shown_by(self, error: str) -> bool:
        """Whether an error of pytest's is that one."""
        return bool(re.search(self.symptom, error))


def suspects_among(needs: Needs, supply: Supply) -> dict[str, Suspect]:
    """All imports that are missing or broken, by name. A project may turn even an optional one into an error."""
    found = {}
    for need in needs.imports:
        failure = next((failure for failure in supply.failures if failure.module in need.modules), None)
        if failure or not supply.meets(need):
            found[need.name] = Suspect(need, failure)
    return found


def symptoms(needs: Needs, supply: Supply, waivers: Mapping[str, str]) -> list[str]:
    """Patterns for the errors of the real command's collection that are to end the step."""
    if any(call.goes_on_after_errors for call in needs.calls):
        return []
    if not needs.complete and not waivers:  # reading has not seen what is collected, so any package is a suspect
        return [NO_MODULE.pattern]
    suspects = suspects_among(needs, supply).values()
    certain = (suspect for suspect in suspects if suspect.need.how != CONDITIONAL)
    return [suspect.symptom for suspect in certain if not is_waived(suspect.need.name, waivers)]


def convicted(needs: Needs, supply: Supply, errors: Mapping[str, str]) -> Needs:
    """The needs, with each that an error shows as required beyond doubt, be it one that reading has missed.

    `errors` has the text for each file that pytest cannot collect, and under '' why it cannot start.
    """
    imports = {need.name: need for need in needs.imports}
    for name in dict.fromkeys(name for text in errors.values() for name in NO_MODULE.findall(text)):
        is_own = canonical(name) in needs.own or name.startswith('_')  # as a compiled module that the build makes
        if name not in imports and not is_own and not supply.can_import(name):
            first = next(file for file, text in errors.items() if name in NO_MODULE.findall(text))
            imports[name] = Need(name, required=False, first=first or "pytest's start", how=REQUIRED)
    for name, suspect in suspects_among(replace(needs, imports=tuple(imports.values())), supply).items():
        files = [file for file, text in errors.items() if suspect.is_shown_by(text)]
        if not files:
            continue
        need = suspect.need
        if not need.required:
            need = replace(need, files=frozenset(filter(None, files)))
        imports[name] = replace(need, required=True, doubt=None)
    return replace(needs, imports=tuple(imports.values()))


#: Gives the fix for an error's text, if it knows one.
FixFor = Callable[[str], Optional[str]]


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


def confirmed_by_whole_collection(needs: Needs, supply: Supply, stage: Stage, fix_for: FixFor) -> tuple[Needs, Supply]:
    """For a check that no real run follows. It also finds what reading misses, as an import by a computed name."""
    calls = [call for call in needs.calls if not call.call.fallback and not call.call.arguments.only_lists]
    hearings = {call: collect(call.call, stage, None) for call in calls if not obstacle(call)}
    needs, supply = confirmed(needs, supply, stage, hearings)
    errors = {}
    for hearing in hearings.values():
        errors.update(_errors_of(hearing, stage.root))
    for call in filter(obstacle, calls):
        errors.update(_missing_modules(call, stage))
    if PACKAGE in NO_MODULE.findall(errors.get('', '')):
        message = 'this Python ignores PYTHONPATH, so pytest cannot be asked whether it can collect the tests'
        return replace(needs, findings=(*needs.findings, undecided(message))), supply
    needs = convicted(needs, supply, errors)
    suspects = suspects_among(needs, supply).values()
    unexplained = {file: text for file, text in errors.items() if not any(each.is_shown_by(text) for each in suspects)}
    at_top = (name.partition('.')[0] for folder in stage.unbuilt for name in names_in(folder))
    own = {*needs.own, *map(canonical, at_top)}
    return replace(needs, findings=(*needs.findings, *_of_other_errors(unexplained, own, fix_for))), supply


def _missing_modules(call: CallNeeds, stage: Stage) -> dict[str, str]:
    """For a call that cannot be repeated exactly. Any other error may come from the launcher or variable it lacks."""
    nearest = nearest_repeatable(call)
    if nearest is None:
        return {}
    errors = _errors_of(collect(nearest, stage, None), stage.root)
    return {file: text for file, text in errors.items() if NO_MODULE.search(text)}


def _of_other_errors(errors: Mapping[str, str], own: Collection[str], fix_for: FixFor) -> Iterator[Finding]:
    """A project can miss a package in any words. So each is an error, unless a build might mend it."""
    causes = {file: cause_in(text) or text.strip().rpartition('\n')[2] for file, text in errors.items()}
    certain = [file for file, cause in causes.items() if not _may_need_build(cause, own)]
    files = certain or list(causes)
    if not files:
        return
    what = f'pytest cannot collect {some(filter(None, files)) or "anything"}'
    cause = one_line(causes[files[0]], 200)
    if certain:
        fix = fix_for(errors[files[0]]) or 'see what `pytest --collect-only` says'
        yield Finding(Code.COLLECTION_FAILED, ERROR, f'{what}: {cause}', fix=fix)
    else:
        yield undecided(f'{what}, unless the build changes that: {cause}')


def _may_need_build(cause: str, own: Collection[str]) -> bool:
    """As for "cannot import name 'x' from 'toy'", and "No package metadata was found for toy"."""
    names_project = any(canonical(word) in own for word in re.findall(r"(?:'|for )([\w-]+)", cause))
    return names_project or "No module named '_" in cause or cause.startswith('FileNotFoundError')


def _errors_of(hearing: CollectResult, root: str) -> dict[str, str]:
    """By file; and under '' why pytest has broken down, if it has."""
    failed = (file for file in hearing.files if file.outcome == 'failed')
    errors = {os.path.relpath(file.path, os.path.realpath(root)): file.error for file in failed}
    status = hearing.finished.status
    if status not in (0, 2, 5) or (status == 2 and not hearing.files):
        errors[''] = hearing.finished.errors + hearing.finished.output
    return errors


def confirmed(
    needs: Needs, supply: Supply, stage: Stage, hearings: Mapping[CallNeeds, CollectResult] | None = None
) -> tuple[Needs, Supply]:
    """Both as pytest has found them. Starts no pytest if nothing is suspected, or for a call that has its hearing."""
    suspects = {name: suspect for name, suspect in suspects_among(needs, supply).items() if suspect.need.required}
    rulings: dict[str, list[_Ruling]] = {name: [] for name in suspects}
    doubts: dict[str, str] = {}
    for call in needs.calls:
        still_open = (name for name in suspects if set(rulings[name]) <= {_Ruling.SHOWN, _Ruling.MASKED})
        own = [suspects[name] for name in still_open if call in _deciding_calls(needs.calls, name)]
        if own and (why := obstacle(call)):
            doubts.update(dict.fromkeys((suspect.need.name for suspect in own), why))
        elif own:
            witnesses = [call.witnesses[suspect.need.name] for suspect in own]
            hearing = (hearings or {}).get(call) or collect(call.call, stage, witnesses)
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


def _ruling(suspect: Suspect, call: CallNeeds, hearing: CollectResult) -> _Ruling:
    finished = hearing.finished
    if finished.status is None:
        return _Ruling.UNKNOWN
    errors = _errors_of(hearing, '/').values()
    crashed = suspect.failure and suspect.failure.signal == finished.status - 128
    if crashed or any(suspect.is_shown_by(error) for error in errors):
        return _Ruling.SHOWN
    witnesses = set(map(os.path.realpath, call.witnesses[suspect.need.name]))
    outcomes = {file.outcome for file in hearing.files if file.path in witnesses}
    if 'passed' in outcomes:
        return _Ruling.SUPPLIED
    if errors:
        return _Ruling.MASKED
    return _Ruling.AVOIDED if witnesses and hearing.files else _Ruling.UNKNOWN
