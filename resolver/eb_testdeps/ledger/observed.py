"""What the test processes have seen: their variables, their backend, and where their modules came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.model import Process, Purpose
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding, undecided
from eb_testdeps.record.model import TestResult
from eb_testdeps.record.parts import Environment, ProcessFacts, backend_facts
from eb_testdeps.support.text import count, some


def observed(calls: Sequence[PytestCall]) -> Environment:
    """Entries for a record's `environment`. The first process speaks for all; what differed elsewhere is listed."""
    seen = [event for call in calls for process in call.session.processes for event in process.all(protocol.Seen)]
    found = Environment()
    if each := [event.variables for event in seen if event.variables is not None]:
        found['variables'] = each[0]
        if varying := _varying(each):
            found['varying_variables'] = varying
    if imported := [event.imported for event in seen if event.imported]:
        found['imported'] = imported[0]
    processes = list(_processes(calls))
    if processes:
        found.update(backend_facts(processes))
        if any(call.run.has_own_backend for call in calls):
            found['on_gpu'] = found['backend'] != 'cpu'
    return found


def workers_seen(calls: Sequence[PytestCall]) -> int | None:
    """How many workers the first composed call had. Only pytest knows what `-n auto` or `-n $((...))` came to."""
    return next((call.began.workers for call in calls if call.began and not call.run.is_shell), None)


def _processes(calls: Sequence[PytestCall]) -> Iterator[ProcessFacts]:
    """The processes that have started the backend. A test that is retried on the same kind of device counts once."""
    counted: dict[tuple[object, ...], set[str]] = {}
    for call in calls:
        for process in call.session.processes:
            if call.run.purpose is Purpose.ALL_GPUS and not process.attempts:  # it has only looked for further tests
                continue
            if facts := _backend_of(process, call):
                kind = call.run.group, facts['backend'], len(facts['devices']), facts.get('on_purpose')
                known = counted.setdefault(kind, set())
                tests = {attempt.id for attempt in process.attempts} - known
                known.update(tests)
                yield {**facts, 'tests': len(tests)}


def _backend_of(process: Process, call: PytestCall) -> ProcessFacts | None:
    events = process.all(protocol.Seen)
    seen = next((event.backend for event in events if event.backend), None)
    if seen is None:
        return None
    facts = ProcessFacts(run=call.run.number, backend=seen['platform'], devices=seen['devices'], tests=0)
    if seen['errors']:
        facts['errors'] = seen['errors']
    settings = {f'{name}={value}' for event in events for name, value in (event.variables or {}).items()}
    if facts['backend'] == 'cpu' and settings.intersection(call.run.cpu_settings):
        facts['on_purpose'] = True
    return facts


def _varying(each: Sequence[Mapping[str, str]]) -> dict[str, list[str | None]]:
    """All the values of the variables that are not the same in each process."""
    names = dict.fromkeys(name for variables in each for name in variables)
    values = {name: list(dict.fromkeys(variables.get(name) for variables in each)) for name in names}
    return {name: several for name, several in values.items() if len(several) > 1}


def with_variables_left(tests: Iterable[TestResult], calls: Sequence[PytestCall]) -> Iterator[TestResult]:
    """The tests, each with the variables that it has left changed."""
    left = {}
    for call in calls:
        for process in call.session.processes:
            left.update({(call.run.group, event.id): event.variables for event in process.all(protocol.LeftBehind)})
    for test in tests:
        if variables := left.get((test.group, test.id)):
            test = replace(test, leaves=tuple(variables))
        yield test


def observer_findings(calls: Sequence[PytestCall]) -> Iterator[Finding]:
    """A warning if a process's backend is not known, because the profile's observer has failed there."""
    for process in (process for call in calls if call.run.has_own_backend for process in call.session.processes):
        events = process.all(protocol.Seen)
        fault = next((event.observer_fault for event in events if event.observer_fault), None)
        if fault and not any(event.backend for event in events):
            yield undecided(
                f"where the tests have computed is not known, because the profile's observer raised {fault}"
            )
            return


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
        remedy = 'make the build install it'
        fix = f'{remedy}; if it is only for the tests, set source_only_modules = {names[:8]!r}'
        evidence = (some(unbuilt[name] for name in names),)
        # An installed module's own shell string was written for the source tree, and has no way to declare this.
        severity = WARNING if all(call.run.is_shell for call in calls) else ERROR
        yield Finding(Code.NOT_BUILT, severity, message, evidence=evidence, fix=fix, stock_fix=remedy)
    if allowed:
        names = _outermost(allowed)
        what = count(len(names), 'helper or source-only module', 'helpers or source-only modules')
        yield Finding(Code.FROM_SOURCE, NOTE, f'the tests took {what} from the source tree: {some(names, 8)}')


def _outermost(modules: dict[str, str]) -> list[str]:
    """Without those that lie in another of them."""
    return sorted(name for name in modules if name.rpartition('.')[0] not in modules)
