"""The imports that reading the source accuses, and what pytest's errors make of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from eb_testdeps.model.hints import NO_MODULE
from eb_testdeps.model.names import canonical
from eb_testdeps.needs.imports import CONDITIONAL, REQUIRED
from eb_testdeps.needs.model import Need, Needs
from eb_testdeps.supply.model import ImportFailure, Supply
from eb_testdeps.verdict.waivers import is_waived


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
