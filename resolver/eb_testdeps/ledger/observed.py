"""What the test processes have seen: their variables, their backend, and where their modules came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from eb_testdeps.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.inside import protocol
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.words import count, some


def observed(calls: Sequence[PytestCall]) -> dict[str, Any]:
    """Entries for a record's `environment`. The first process speaks for all; what differed elsewhere is listed."""
    seen = [event for call in calls for process in call.session.processes for event in process.all(protocol.Seen)]
    found: dict[str, Any] = {}
    sets = [event.variables for event in seen if event.variables is not None]
    if sets:
        found['variables'] = sets[0]
        names = dict.fromkeys(name for variables in sets for name in variables)
        values = {name: list(dict.fromkeys(variables.get(name) for variables in sets)) for name in names}
        found['varying_variables'] = {name: several for name, several in values.items() if len(several) > 1}
    found['imported'] = next((event.imported for event in seen if event.imported), None)
    backends = [event.backend for event in seen if event.backend]
    if backends:
        backend = next((entry for entry in backends if entry['platform'] != 'cpu'), backends[0])
        found.update(backend=backend['platform'], devices=backend['devices'], backend_errors=backend['errors'])
    facts = {key: value for key, value in found.items() if value or key == 'variables'}
    return {**facts, 'on_gpu': facts['backend'] != 'cpu'} if backends else facts


def source_findings(calls: Sequence[PytestCall]) -> Iterator[Finding]:
    """Name the modules that came from the source tree where the build was to be tested."""
    allowed: dict[str, str] = {}
    unbuilt: dict[str, str] = {}
    for process in (process for call in calls for process in call.session.processes):
        for event in process.all(protocol.FromSource):
            allowed.update(event.allowed)
            unbuilt.update(event.unbuilt)
    if unbuilt:
        names = _outermost(unbuilt)
        message = f'the tests took {some(names, 8)} from the source tree, and not from the build'
        fix = f'make the build install it; if it is only for the tests, set source_only_modules = {names[:8]!r}'
        # An installed module's own shell string was written for the source tree, and has no way to declare this.
        severity = WARNING if all(call.run.is_shell for call in calls) else ERROR
        yield Finding(Code.NOT_BUILT, severity, message, evidence=(some(unbuilt[name] for name in names),), fix=fix)
    if allowed:
        names = _outermost(allowed)
        what = count(len(names), 'helper or source-only module', 'helpers or source-only modules')
        yield Finding(Code.FROM_SOURCE, NOTE, f'the tests took {what} from the source tree: {some(names, 8)}')


def _outermost(modules: dict[str, str]) -> list[str]:
    """Without those that lie in another of them."""
    return sorted(name for name in modules if name.rpartition('.')[0] not in modules)
