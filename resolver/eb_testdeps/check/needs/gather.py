"""Gather all that a test command needs: the imports and plugins of its pytest calls, and the declared requirements."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.check.needs.declared.lookup import read_declared
from eb_testdeps.check.needs.discovery import PACKAGE_FOLDERS, Collection, discover
from eb_testdeps.check.needs.imports.conditions import Interpreter
from eb_testdeps.check.needs.imports.doubts import ImportDoubts, modules_in_tree
from eb_testdeps.check.needs.imports.graph import ImportGraph
from eb_testdeps.check.needs.imports.locator import Locator
from eb_testdeps.check.needs.imports.scan import COMPUTED, Scan
from eb_testdeps.check.needs.imports.sources import Sources
from eb_testdeps.check.needs.merging import add_need, merge_calls
from eb_testdeps.check.needs.model import CallNeeds, Need, Needs
from eb_testdeps.check.needs.plugins import plugin_needs, plugins_loaded_by_name
from eb_testdeps.check.needs.pytest_config import Config, absolute_path, find_config
from eb_testdeps.model.findings import Finding, bad_input, undecided
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.pytest_args import Arguments, parse_arguments
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError

_PYTEST = Need('pytest', required=True, first='the test command', modules=('pytest',), distribution='pytest')
#: A folder without settings and without tests.
_EMPTY_FOLDER = '/nonexistent'

_MAY_NOT_RUN = 'the command may not reach this pytest call'
_CONTINUES_ON_ERRORS = 'pytest is told to go on after collection errors'
_UNKNOWN_FOLDER = 'the command runs pytest in a folder that is known only when it runs'


@dataclass(frozen=True)
class Suite:
    """A project's tests, and how they are started."""

    #: What messages call the project.
    name: str
    #: The project's unpacked source; None if that is not at hand.
    root: str | None
    command: Command
    #: The environment that the command starts in.
    env: Mapping[str, str]
    #: The files, extras or dependency groups to read; None to find them by convention.
    requirements: Sequence[str] | None = None


def gather_needs(suite: Suite, interpreter: Interpreter | None = None) -> Needs:
    """All that a suite needs. Without an `interpreter`, an import that depends on it counts as optional."""
    if suite.root is None:
        return _needs_without_source(suite)
    return _Gatherer(suite, suite.root, interpreter or Interpreter()).gather()


def default_command(root: str) -> str:
    """The test command for a source that comes without one.

    Bare pytest would also collect a project's examples and benchmarks, which no recipe runs.
    """
    folders = [name for name in ('tests', 'test') if os.path.isdir(os.path.join(root, name))]
    with contextlib.suppress(InputError):  # the check will report a configuration that cannot be read
        if folders and not find_config(root, parse_arguments(())).words('testpaths'):
            return f'pytest {folders[0]}'
    return 'pytest'


class _Gatherer:
    """Gathers the needs of a suite whose source is at hand."""

    def __init__(self, suite: Suite, root: str, interpreter: Interpreter) -> None:
        self._suite = suite
        self._root = root
        self._interpreter = interpreter
        self._sources = Sources(root)
        self._declarations = read_declared(root, suite.requirements)
        self._project_names = [name for name in (suite.name, self._declarations.project) if name]
        self._modules_in_tree = functools.cache(functools.partial(modules_in_tree, root))
        # These grow with each pytest call.
        self._findings: list[Finding] = list(self._declarations.problems)
        self._test_files: set[str] = set()
        self._import_path: list[str] = []
        self._call_needs: list[CallNeeds] = []
        self._is_complete = bool(suite.command.calls)

    def gather(self) -> Needs:
        calls = self._suite.command.calls
        if not calls:
            self._report_no_pytest_call()
        needs = merge_calls(calls, [self._needs_of_call(call) for call in calls])
        self._sources.save()
        return Needs(
            imports=tuple(need for need in needs.values() if not self._is_project_package(need.name)),
            declared=self._declarations.declared,
            test_files=tuple(sorted(map(self._sources.name, self._test_files))),
            complete=self._is_complete,
            own=frozenset(map(canonical, self._project_names)),
            paths=tuple(dict.fromkeys(self._import_path)),
            calls=tuple(self._call_needs),
            findings=(*self._findings, *self._sources.problems),
        )

    def _needs_of_call(self, call: Call) -> dict[str, Need]:
        collection = self._discover(call)
        if collection is None:
            arguments = call.arguments
            needs = _needs_of_command_line(call)
        else:
            arguments = collection.arguments
            needs = self._needs_of_collection(call, collection)
        self._call_needs.append(self._for_confirmation(call, arguments, needs))
        return needs

    def _discover(self, call: Call) -> Collection | None:
        """What a call collects. If that cannot be known, the reason is reported and the result is None."""
        if UNKNOWN in call.cwd or not os.path.isdir(call.cwd):
            if not call.arguments.names_packages:
                self._is_complete = False
                self._report_doubts([*call.doubts, _UNKNOWN_FOLDER])
                return None
            call = replace(call, cwd=_EMPTY_FOLDER)  # --pyargs finds a package from any folder
        try:
            return discover(call, self._sources, self._suite.env, self._interpreter.pytest_major)
        except InputError as error:
            self._report_bad_input(error)
            self._report_doubts(call.doubts)
            return None

    def _needs_of_collection(self, call: Call, collection: Collection) -> dict[str, Need]:
        doubts = [*call.doubts, *collection.doubts]
        imports: list[Need] = []
        plugins: list[Need] = []
        if not collection.arguments.informational:
            if collection.doubts:
                self._is_complete = False
            try:
                imports, plugins = self._imports_and_plugins(call, collection)
            except InputError as error:
                self._report_bad_input(error)
            self._report_doubts(doubts)

        # Whatever it collects, a call needs pytest and its plugins, so the collection's doubts do not apply to them.
        needs = _by_name([_PYTEST, *plugins], doubt=_first_doubt(call, call.doubts))
        if collection.edited_config:  # then only the plugins that the command line asks for are certain
            needs = _by_name(needs.values(), doubt=collection.edited_config)
            needs.update(_needs_of_command_line(call))
        for need in _by_name(imports, doubt=_first_doubt(call, doubts)).values():
            add_need(needs, need)
        return needs

    def _imports_and_plugins(self, call: Call, collection: Collection) -> tuple[list[Need], list[Need]]:
        """The packages that the collected files import, and the plugins that pytest imports."""
        import_path = self._import_path_of(call, collection)
        self._import_path += import_path
        self._test_files.update(collection.files)

        locator = Locator(import_path, self._is_declared)
        graph = self._import_graph(call, collection, locator)
        scans = {path: self._sources.scan(path) for path in graph.imported}
        plugins = _plugins_outside_project(call, collection, locator, scans.values())
        if collection.arguments.has('--continue-on-collection-errors'):
            imports = graph.needs(doubt_about=lambda name: _CONTINUES_ON_ERRORS)
        else:
            doubts = ImportDoubts(self._sources, scans, self._is_declared, self._modules_in_tree)
            imports = graph.needs(doubt_about=doubts.about)
        return list(imports), plugins

    def _import_path_of(self, call: Call, collection: Collection) -> list[str]:
        """The folders of the source that the tests of a call can import from."""
        config = collection.config
        folders = [absolute_path(config.rootdir, path) for path in config.words('pythonpath')]
        if call.as_module:
            folders.append(call.cwd)
        if collection.arguments.last('--import-mode') != 'importlib':
            locator = Locator((), self._is_declared)
            for path in (*collection.conftests, *collection.files):
                folders.append(locator.base_folder(os.path.dirname(path)))
        # The project's packages will have been installed from these.
        folders += [absolute_path(self._root, folder) for folder in PACKAGE_FOLDERS]
        return list(dict.fromkeys(folders))

    def _import_graph(self, call: Call, collection: Collection, locator: Locator) -> ImportGraph:
        def is_absent(name: str) -> bool:
            if self._is_project_package(name) or locator.locate(name, call.cwd) is not None:
                return False
            return self._interpreter.lacks(name, self._is_declared(name))

        @functools.cache
        def condition_holds(condition: str) -> bool:
            return self._interpreter.holds(condition, lacks=is_absent)

        plugin_files: list[str] = []
        for module in plugins_loaded_by_name(collection.arguments):
            plugin_files += locator.locate(module, call.cwd) or ()
        return ImportGraph(self._sources, call.edits, locator, collection, plugin_files, condition_holds)

    def _for_confirmation(self, call: Call, arguments: Arguments, needs: Mapping[str, Need]) -> CallNeeds:
        """What is needed to ask pytest whether a call really fails without the names that it seems to require."""
        test_files = {}
        for need in needs.values():
            if need.required:
                test_files[need.name] = [os.path.join(self._root, file) for file in need.files]

        obstacles = list(call.doubts)
        if call.conditional:
            obstacles.append(_MAY_NOT_RUN)
        obstacles += [edit.reason for edit in call.edits.entries]
        if any(step.has_substitution for step in self._suite.command.steps[: call.step]):
            obstacles.append('the command first runs another one inside $(...)')
        continues_on_errors = arguments.has('--continue-on-collection-errors')
        if continues_on_errors:
            obstacles.append(_CONTINUES_ON_ERRORS)
        return CallNeeds(call, importing_files=test_files, doubts=obstacles, goes_on_after_errors=continues_on_errors)

    def _is_project_package(self, name: str) -> bool:
        is_named_like_project = any(may_import_as(project, name) for project in self._project_names)
        return is_named_like_project and not self._is_declared(name)

    def _is_declared(self, name: str) -> bool:
        return any(may_import_as(entry.requirement.name, name) for entry in self._declarations.declared)

    def _report_no_pytest_call(self) -> None:
        command = self._suite.command
        if command.unittest_steps:
            self._report_doubts(['what a unittest suite imports is not checked'])
        elif command.opaque:
            self._report_doubts([f'no pytest call can be seen ({command.opaque[0]})'])

    def _report_doubts(self, doubts: Iterable[str]) -> None:
        for doubt in doubts:
            self._findings.append(undecided(f'{doubt}, so the run decides'))

    def _report_bad_input(self, error: InputError) -> None:
        self._findings.append(bad_input(str(error)))
        self._is_complete = False


def _needs_without_source(suite: Suite) -> Needs:
    calls = suite.command.calls
    needs = merge_calls(calls, [_needs_of_command_line(call) for call in calls])
    imports = tuple(need for need in needs.values() if not may_import_as(suite.name, need.name))
    return Needs(imports, complete=False)


def _needs_of_command_line(call: Call) -> dict[str, Need]:
    """What a call needs whatever the source holds: pytest, and the plugins for its options."""
    plugins = plugin_needs(call.arguments, Config(call.cwd))
    return _by_name([_PYTEST, *plugins], doubt=_first_doubt(call, call.doubts))


def _plugins_outside_project(call: Call, collection: Collection, locator: Locator, scans: Iterable[Scan]) -> list[Need]:
    """The plugins that a call asks for and the source does not have. `scans` has the files that the call imports."""
    project_options: set[str] = set()
    for scan in scans:
        project_options.update(scan.options)
    needs = plugin_needs(collection.arguments, collection.config, project_options)
    if COMPUTED in project_options:
        needs = [replace(need, doubt='the project adds options whose names it computes') for need in needs]
    for module in plugins_loaded_by_name(collection.arguments):
        if locator.locate(module, call.cwd) is None:
            needs.append(Need(module.partition('.')[0], required=True, first="pytest's option -p"))
    return [need for need in needs if locator.locate(need.name, call.cwd) is None]


def _first_doubt(call: Call, doubts: Sequence[str]) -> str | None:
    if doubts:
        return doubts[0]
    if call.conditional:
        return _MAY_NOT_RUN
    return None


def _by_name(needs: Iterable[Need], doubt: str | None) -> dict[str, Need]:
    """Merge needs by their names. Each required need that has no doubt yet is given `doubt`."""
    by_name: dict[str, Need] = {}
    for need in needs:
        if need.required and not need.doubt:
            need = replace(need, doubt=doubt)
        add_need(by_name, need)
    return by_name
