"""Sum up what the test processes have seen: their variables, their backend, and where their imports came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.calls import PytestCall
from eb_testdeps.ledger.model import Process, Purpose, Run
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.record.model import TestResult
from eb_testdeps.record.parts import Environment, ProcessFacts, backend_facts
from eb_testdeps.support.text import count, some

_MODULES_SHOWN = 8


def observed_environment(calls: Sequence[PytestCall]) -> Environment:
    """The entries of a record's `environment` that only the test processes know. The first process speaks for all."""
    events: list[protocol.Seen] = []
    for call in calls:
        events += call.session.all(protocol.Seen)
    environment = Environment()

    variables_per_process = [event.variables for event in events if event.variables is not None]
    if variables_per_process:
        environment['variables'] = variables_per_process[0]
        if varying := _varying_variables(variables_per_process):
            environment['varying_variables'] = varying

    imports = [event.imported for event in events if event.imported]
    if imports:
        environment['imported'] = imports[0]

    processes = _processes_with_backend(calls)
    if processes:
        environment.update(backend_facts(processes))
        if any(call.run.has_own_backend for call in calls):
            environment['on_gpu'] = environment['backend'] != 'cpu'
    return environment


def observed_worker_count(calls: Sequence[PytestCall]) -> int | None:
    """How many workers the first call that we composed had. Only pytest knows what `-n auto` came to."""
    for call in calls:
        if call.began and not call.run.is_shell:
            return call.began.workers
    return None


def with_leaked_variables(tests: Iterable[TestResult], calls: Sequence[PytestCall]) -> Iterator[TestResult]:
    """Give each test the names of the environment variables that it has left changed."""
    leaked = {}
    for call in calls:
        for event in call.session.all(protocol.LeftBehind):
            leaked[call.run.group, event.id] = event.variables
    for test in tests:
        if variables := leaked.get((test.group, test.id)):
            test = replace(test, leaves=tuple(variables))
        yield test


def observer_findings(calls: Sequence[PytestCall]) -> list[Finding]:
    """One warning if the backend of any process is not known, because the profile's observer has raised there."""
    for call in calls:
        if not call.run.has_own_backend:
            continue
        for process in call.session.processes:
            events = process.all(protocol.Seen)
            faults = [event.observer_fault for event in events if event.observer_fault]
            if faults and not any(event.backend for event in events):
                reason = f"the profile's observer raised {faults[0]}"
                message = f'where the tests have computed is not known, because {reason}'
                return [Finding(Code.GPU_UNCONFIRMED, WARNING, message)]
    return []


def source_tree_findings(calls: Sequence[PytestCall]) -> Iterator[Finding]:
    """Name the Python modules that the tests have imported from the source tree, and not from the build."""
    allowed: dict[str, str] = {}
    unbuilt: dict[str, str] = {}
    for call in calls:
        for event in call.session.all(protocol.FromSource):
            allowed.update(event.allowed)
            unbuilt.update(event.unbuilt)
    if unbuilt:
        # A `runtest` string was written for the source tree, and has no way to declare source-only modules.
        severity = WARNING if all(call.run.is_shell for call in calls) else ERROR
        yield _not_built(unbuilt, severity)
    if allowed:
        names = _outermost(allowed)
        what = count(len(names), 'helper or source-only module', 'helpers or source-only modules')
        message = f'the tests took {what} from the source tree: {some(names, _MODULES_SHOWN)}'
        yield Finding(Code.FROM_SOURCE, NOTE, message)


def _not_built(file_by_module: Mapping[str, str], severity: str) -> Finding:
    names = _outermost(file_by_module)
    files = [file_by_module[name] for name in names]
    stock_fix = 'make the build install it'
    return Finding(
        Code.NOT_BUILT,
        severity,
        f'the tests took {some(names, _MODULES_SHOWN)} from the source tree, and not from the build',
        evidence=(some(files),),
        fix=f'{stock_fix}; if it is only for the tests, set source_only_modules = {names[:_MODULES_SHOWN]!r}',
        stock_fix=stock_fix,
    )


def _outermost(modules: Mapping[str, str]) -> list[str]:
    """The names of the modules whose parent package is not among them."""
    return sorted(name for name in modules if name.rpartition('.')[0] not in modules)


def _varying_variables(variables_per_process: Sequence[Mapping[str, str]]) -> dict[str, list[str | None]]:
    """All the values of each variable that is not the same in all processes."""
    varying = {}
    for name in dict.fromkeys(chain.from_iterable(variables_per_process)):
        values = dict.fromkeys(variables.get(name) for variables in variables_per_process)
        if len(values) > 1:
            varying[name] = list(values)
    return varying


def _processes_with_backend(calls: Sequence[PytestCall]) -> list[ProcessFacts]:
    """The processes that have started the backend. A test that is retried on the same kind of device counts once."""
    processes = []
    counted_tests: dict[tuple[object, ...], set[str]] = defaultdict(set)
    for call in calls:
        for process in call.session.processes:
            if call.run.purpose is Purpose.ALL_GPUS and not process.attempts:
                continue  # the process has only looked for further tests
            facts = _backend_of(process, call.run)
            if facts is None:
                continue
            kind = (call.run.group, facts['backend'], len(facts['devices']), facts.get('on_purpose'))
            new_tests = {attempt.id for attempt in process.attempts} - counted_tests[kind]
            counted_tests[kind] |= new_tests
            facts['tests'] = len(new_tests)
            processes.append(facts)
    return processes


def _backend_of(process: Process, run: Run) -> ProcessFacts | None:
    """What a process has reported about its backend, with `tests` still at 0; None if it has started no backend."""
    events = process.all(protocol.Seen)
    backends = [event.backend for event in events if event.backend]
    if not backends:
        return None
    backend = backends[0]
    facts = ProcessFacts(run=run.number, backend=backend['platform'], devices=backend['devices'], tests=0)
    if backend['errors']:
        facts['errors'] = backend['errors']
    if facts['backend'] == 'cpu' and _has_any_setting(events, run.cpu_settings):
        facts['on_purpose'] = True
    return facts


def _has_any_setting(events: Iterable[protocol.Seen], settings: Sequence[str]) -> bool:
    """Whether a process had one of these environment variables, each given as NAME=value."""
    for event in events:
        for name, value in (event.variables or {}).items():
            if f'{name}={value}' in settings:
                return True
    return False
