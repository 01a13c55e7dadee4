"""Everything that a test command needs: its calls' imports and plugins, and the project's declarations.

The needs of several pytest calls as those of one command.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.check.needs.declared.lookup import read_declared
from eb_testdeps.check.needs.discovery import PACKAGE_FOLDERS, Collection, discover
from eb_testdeps.check.needs.imports.conditions import Interpreter
from eb_testdeps.check.needs.imports.graph import ImportGraph, Locator, stray_modules
from eb_testdeps.check.needs.imports.scan import Scan
from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.model import CallNeeds, Need, Needs
from eb_testdeps.check.needs.plugins import demands, is_built_in
from eb_testdeps.check.needs.pytest_config import Config, find_config
from eb_testdeps.model.findings import Finding, bad_input, undecided
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError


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


#: A folder without settings and without tests.
_NOWHERE = '/nonexistent'
_MAY_NOT_RUN = 'the command may not reach this pytest call'
_GOES_ON = 'pytest is told to go on after collection errors'
_PYTEST = Need('pytest', True, 'the test command', modules=('pytest',), distribution='pytest')


@dataclass(frozen=True)
class Suite:
    """A project's tests, and how they are started."""

    #: What messages call the project.
    name: str
    #: Its unpacked source; None if that is not at hand.
    root: str | None
    command: Command
    #: The environment that the command starts in.
    env: Mapping[str, str]
    #: The files, extras or groups to read; None to find them by convention.
    requirements: Sequence[str] | None = None


def gather_needs(suite: Suite, interpreter: Interpreter | None = None) -> Needs:
    """All that a suite needs.

    Without an `interpreter`, whatever depends on it counts as optional.
    """
    if suite.root is None:
        return _without_source(suite)
    return _Gatherer(suite, suite.root, interpreter or Interpreter()).gather()


def default_command(root: str) -> str:
    """The test command for a source that comes without one.

    Bare pytest would also collect a project's examples and benchmarks, which no recipe runs.
    """
    folder = next((name for name in ('tests', 'test') if os.path.isdir(os.path.join(root, name))), None)
    with contextlib.suppress(InputError):  # the check will report it
        if folder and not find_config(root, parse_arguments(())).words('testpaths'):
            return f'pytest {folder}'
    return 'pytest'


def _of_arguments(call: Call) -> dict[str, Need]:
    """What a call needs whatever the source holds."""
    wanted = [_PYTEST, *_plugin_needs(Collection(call.arguments, Config(call.cwd)), frozenset())]
    return _with_doubt(wanted, call, call.doubts)


def _without_source(suite: Suite) -> Needs:
    needs = join_calls(suite.command.calls, map(_of_arguments, suite.command.calls))
    others = [need for need in needs.values() if not may_import_as(suite.name, need.name)]
    return Needs(tuple(others), complete=False)


def _plugin_needs(collection: Collection, own_options: frozenset[str]) -> list[Need]:
    return [
        Need(
            demand.module.partition('.')[0],
            demand.required,
            demand.cause,
            modules=(demand.module,),
            distribution=demand.distribution,
            symptom=demand.symptom,
        )
        for demand in demands(collection.arguments, collection.config, own_options)
    ]


def _with_doubt(needs: Iterable[Need], call: Call, doubts: Sequence[str]) -> dict[str, Need]:
    """The needs by name; those that are required with the first of the doubts."""
    doubt = next(iter(doubts), _MAY_NOT_RUN if call.conditional else None)
    found: dict[str, Need] = {}
    for need in needs:
        add_need(found, replace(need, doubt=need.doubt or doubt) if need.required else need)
    return found


class _Gatherer:
    def __init__(self, suite: Suite, root: str, interpreter: Interpreter) -> None:
        self._suite, self._root, self._interpreter = suite, root, interpreter
        self._sources = Sources(root)
        self._declarations = read_declared(root, suite.requirements)
        self._strays = functools.cache(functools.partial(stray_modules, root))
        self._findings: list[Finding] = list(self._declarations.problems)
        self._files: set[str] = set()
        self._paths: list[str] = []
        self._calls: list[CallNeeds] = []
        self._complete = bool(suite.command.calls)
        self._own_names = [name for name in (suite.name, self._declarations.project) if name]

    def gather(self) -> Needs:
        command = self._suite.command
        needs = join_calls(command.calls, map(self._of_call, command.calls))
        if not command.calls and command.unittest_steps:
            self._findings.append(undecided('what a unittest suite imports is not checked, so the run decides'))
        elif not command.calls and command.opaque:
            self._findings.append(undecided(f'no pytest call can be seen ({command.opaque[0]}), so the run decides'))
        self._sources.save()
        return Needs(
            imports=tuple(need for need in needs.values() if not self._is_own(need.name)),
            declared=self._declarations.declared,
            test_files=tuple(sorted(map(self._sources.name, self._files))),
            complete=self._complete,
            own=frozenset(map(canonical, self._own_names)),
            paths=tuple(dict.fromkeys(self._paths)),
            calls=tuple(self._calls),
            findings=(*self._findings, *self._sources.problems),
        )

    def _is_own(self, name: str) -> bool:
        return any(may_import_as(own, name) for own in self._own_names) and not self._is_declared(name)

    def _is_declared(self, name: str) -> bool:
        return any(may_import_as(entry.requirement.name, name) for entry in self._declarations.declared)

    def _of_call(self, call: Call) -> dict[str, Need]:
        doubts, needs = list(call.doubts), [_PYTEST]
        collection = self._discover(call, doubts)
        if collection and not collection.arguments.informational:
            self._complete &= not collection.doubts
            doubts += collection.doubts
            try:
                needs += self._of_collection(call, collection)
            except InputError as error:
                self._refuse(error)
        if not collection or not collection.arguments.informational:
            self._findings += [undecided(f'{doubt}, so the run decides') for doubt in doubts]
        # Whatever it collects, a call needs pytest and its plugins.
        joined = _with_doubt((need for need in needs if not need.how), call, call.doubts)
        if collection is None:
            joined = _of_arguments(call)
        elif collection.edited_config:
            joined = _with_doubt(joined.values(), call, [collection.edited_config]) | _of_arguments(call)
        for need in _with_doubt((need for need in needs if need.how), call, doubts).values():
            add_need(joined, need)
        required = (need for need in joined.values() if need.required)
        witnesses = {need.name: [os.path.join(self._root, file) for file in need.files] for need in required}
        obstacles = [*call.doubts, *([_MAY_NOT_RUN] if call.conditional else [])]
        obstacles += [reason for _, reason in call.edits.entries]
        if any(step.has_substitution for step in self._suite.command.steps[: call.step]):
            obstacles.append('the command first runs another one inside $(...)')
        goes_on = (collection or call).arguments.has('--continue-on-collection-errors')
        if goes_on:
            obstacles.append(_GOES_ON)
        self._calls.append(CallNeeds(call, witnesses, obstacles, goes_on))
        return joined

    def _discover(self, call: Call, doubts: list[str]) -> Collection | None:
        """What a call collects; None if that cannot be known. Adds the reason to `doubts`."""
        if UNKNOWN in call.cwd or not os.path.isdir(call.cwd):
            if not call.arguments.names_packages:
                doubts.append('the command runs pytest in a folder that is known only when it runs')
                self._complete = False
                return None
            call = replace(call, cwd=_NOWHERE)  # a package is found from any folder
        try:
            return discover(call, self._sources, self._suite.env, self._interpreter.pytest_major)
        except InputError as error:
            self._refuse(error)
            return None

    def _refuse(self, error: InputError) -> None:
        self._findings.append(bad_input(str(error)))
        self._complete = False

    def _of_collection(self, call: Call, collection: Collection) -> list[Need]:
        arguments, config = collection.arguments, collection.config
        roots = [os.path.normpath(os.path.join(config.rootdir, path)) for path in config.words('pythonpath')]
        roots += [call.cwd] if call.as_module else []
        if arguments.last('--import-mode') != 'importlib':
            base = Locator((), self._is_declared).base
            roots += dict.fromkeys(base(os.path.dirname(path)) for path in (*collection.conftests, *collection.files))
        own = [os.path.normpath(os.path.join(self._root, folder)) for folder in PACKAGE_FOLDERS]
        self._paths += [*roots, *own]
        locator = Locator(list(dict.fromkeys(roots + own)), self._is_declared)

        plugins = [name for name in arguments.values('-p') if not name.startswith('no:') and not is_built_in(name)]
        located = {name: locator.locate(name, call.cwd) for name in plugins if name.strip('.') and UNKNOWN not in name}

        def lacks(name: str) -> bool:
            is_local = self._is_own(name) or locator.locate(name, call.cwd) is not None
            return not is_local and self._interpreter.lacks(name, self._is_declared(name))

        holds = functools.cache(functools.partial(self._interpreter.holds, lacks=lacks))
        own_plugins = [file for files in located.values() for file in files or ()]
        graph = ImportGraph(self._sources, call.edits, locator, collection, own_plugins, holds)
        scans = {path: graph.scan(path) for path in graph.imported}
        self._files.update(collection.files)

        # Packages use sys.modules and sys.path for ends of their own, but test code does so to supply imports.
        setup = {path: scan for path, scan in scans.items() if 'test' in self._sources.name(path)}
        steered = self._steered(scans, setup)

        def doubt_about(name: str) -> str | None:
            if arguments.has('--continue-on-collection-errors'):
                return _GOES_ON
            return self._supplied_by_code(name, scans, setup) or steered or self._in_source(name, scans)

        own_options = frozenset(option for scan in scans.values() for option in scan.options)
        asked = _plugin_needs(collection, own_options)
        if '*' in own_options:
            asked = [replace(need, doubt='the project adds options whose names it computes') for need in asked]
        asked += [
            Need(n.partition('.')[0], True, "pytest's option -p") for n, files in located.items() if files is None
        ]
        absent = (need for need in asked if locator.locate(need.name, call.cwd) is None)
        return [*graph.needs(doubt_about), *absent]

    def _supplied_by_code(self, name: str, scans: Mapping[str, Scan], setup: Mapping[str, Scan]) -> str | None:
        """Why the run may find a name that no module brings."""
        for path, scan in scans.items():
            if name in scan.stubs or '*' in scan.stubs and path in setup:
                return f'{self._sources.name(path)} changes sys.modules'
            if scan.steers_collection.startswith('pytest_') and not path.endswith('conftest.py'):  # a plugin
                return f'{self._sources.name(path)} decides in code what is collected ({scan.steers_collection})'
            if scan.path_change == 'far' and path in setup:
                return f'{self._sources.name(path)} changes sys.path'
        return None

    def _steered(self, scans: Mapping[str, Scan], setup: Mapping[str, Scan]) -> str | None:
        """Why a function that runs before the test files may supply or skip any name."""
        steering = {function for scan in scans.values() for function in scan.steering_functions}
        for path, scan in setup.items():
            if path.endswith(('conftest.py', '__init__.py')) and (called := sorted(steering.intersection(scan.called))):
                return f'{self._sources.name(path)} calls {called[0]}, which may supply or skip it'
        return None

    def _in_source(self, name: str, scans: Mapping[str, Scan]) -> str | None:
        """Why the run may take a name from the source tree."""
        extended = any(scan.path_change for scan in scans.values())
        strays = self._strays(inside_packages=extended)
        if name in strays and (extended or not self._is_declared(name)):
            return f'the source has {self._sources.name(strays[name])}'
        return None
