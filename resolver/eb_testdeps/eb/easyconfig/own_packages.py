"""Read the sources of the Python packages that an easyconfig installs, and how it has pip install each."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.filetools import det_patched_files

from eb_testdeps.check.installing.model import Installation, OwnPackage
from eb_testdeps.check.installing.packaging_files import AUTHORS_FILES
from eb_testdeps.check.installing.source import SourcePackage, is_read, read_source
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.recipe import EasyblockKind
from eb_testdeps.eb.easyconfig.easyblocks import inherits
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import SourceFinder, has_extract_cmd, prepare_source, source_name
from eb_testdeps.eb.easyconfig.targets import BUILD_COMMANDS, Target
from eb_testdeps.model.findings import Finding, undecided
from eb_testdeps.model.names import canonical, spellings
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text

#: These call pip on the source as it is. Any other easyblock may first change it, or install something else.
_PLAIN_EASYBLOCKS = ('PythonPackage', 'CargoPythonPackage', 'PytestPackage', 'EB_jax')
_PLAIN_BUNDLES = ('Bundle', 'PythonBundle', 'CargoPythonBundle', 'PytestBundle')
#: With one of these parameters, pip installs something else than the source, or more.
_OTHER_INSTALLATIONS = ('buildcmd', 'install_src', 'use_pip_for_deps', 'use_pip_requirement')
_COMMAND_PARAMETERS = (*BUILD_COMMANDS, 'installopts', 'postinstallcmds')
_LEAVES_SOURCE = re.compile(r'\b(cd|pushd|source|PYTHONPATH|EBPYTHONPREFIXES)\b')
_INSTALL_COMMAND = re.compile(r'\b(pip3?|setup\.py)\s[^&|;]*\binstall\b')
#: In `installopts`: a further command, or a further folder or file for pip to install.
_MORE_THAN_OPTIONS = re.compile(r'[&;]|(^|\s)(-r\b|[^-\s]*/|\S+\.(whl|tar\.gz)\b)')
_IGNORES_PYTHON_VERSION = re.compile(r'--ignore-requires-python|PIP_IGNORE_REQUIRES_PYTHON')
#: Stands for the unpacked source when a command is read.
_SOURCE_FOLDER = '/source'


class _Reading(NamedTuple):
    """A source that has been read."""

    package: SourcePackage
    #: The lines that its patches add and remove.
    patched_lines: str
    #: A warning for each patch that is missing or does not apply.
    patch_findings: tuple[Finding, ...]
    #: Whether such a patch is for one of the files that say how the package is built.
    lacks_patch_for_packaging: bool


@dataclass
class OwnPackages:
    """The packages of one easyconfig."""

    easyconfig: Easyconfig
    packages: list[OwnPackage] = field(default_factory=list)
    #: Warnings about sources that could not be read in full.
    findings: list[Finding] = field(default_factory=list)
    #: The file names of the sources that are not at hand.
    missing_sources: list[str] = field(default_factory=list)

    def imports_for_building(self) -> set[str]:
        """The top-level modules that the packages' builds may import."""
        modules: set[str] = set()
        for package in self.packages:
            if package.source:
                modules.update(need.module for need in package.source.build if need.module)
        return modules

    def installation(self, for_building: Supply, for_running: Supply) -> Installation:
        """The packages with what the dependencies bring, and with the doubts about what else the easyconfig brings."""
        for_running = self._with_own_doubts(for_running)
        targets = [self.easyconfig.software, *self.easyconfig.python_targets]
        if any(target.options.get('postinstallcmds') for target in targets):
            reasons = (*for_running.unknown_providers, 'postinstallcmds may change that')
            for_running = replace(for_running, unknown_providers=reasons)
        return Installation(
            self.packages, self._with_own_doubts(for_building), for_running, _runs_pip_check(self.easyconfig)
        )

    def _with_own_doubts(self, supply: Supply) -> Supply:
        easyconfig = self.easyconfig
        builders = [target for target in easyconfig.components if not inherits(target.easyblock, 'PythonPackage')]
        if easyconfig.kind is not EasyblockKind.PACKAGE and easyconfig.software.easyblock_name not in _PLAIN_BUNDLES:
            builders.append(easyconfig.software)
        builders += filter(_may_install_more, easyconfig.python_targets)
        reasons = [f'the build of {target.name} may install Python packages too' for target in builders]

        mentioned = dict(supply.mentioned)
        for package in self.packages:
            if package.source is None or package.source.name is None or package.doubt:
                for name in spellings(package.name):
                    mentioned[name] = f'{package.name} may be installed under that name'
        return replace(supply, unknown_providers=(*supply.unknown_providers, *reasons), mentioned=mentioned)


class SourceReader:
    """Reads each source once, however often it is asked about an easyconfig that is being edited."""

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}

    def own_packages(
        self, easyconfig: Easyconfig, markers: Mapping[str, str], source_of: Callable[[Target], str | None]
    ) -> OwnPackages:
        """`markers` are those of the build's Python. `source_of` gives the path of a package's archive or folder."""
        own = OwnPackages(easyconfig)
        listed = {canonical(package.name): package for package in easyconfig.recipe.packages}
        for target in easyconfig.python_targets:
            package = _without_source(target, listed.get(canonical(target.name), Package(target.name, target.version)))
            source = source_of(target)
            if source and _installs_its_source(target):
                try:
                    reading = self._read(target, source, easyconfig.finder, markers)
                except InputError as error:
                    own.findings.append(undecided(f'what {target.name} requires is not checked: {error}'))
                else:
                    package = _with_source(package, reading)
                    own.findings += [*reading.package.runtime.problems, *reading.patch_findings]
            elif not source and (file_name := source_name(target)) and _installs_its_source(target):
                own.missing_sources.append(file_name)
            own.packages.append(package)
        return own

    def _read(self, target: Target, source: str, finder: SourceFinder, markers: Mapping[str, str]) -> _Reading:
        key = repr((source, target.value('patches'), target.value('start_dir'), markers))
        if key not in self._readings:
            with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
                prepared = prepare_source(target, source, finder, scratch, is_wanted=is_read)
                start_dir = os.path.normpath(target.value('start_dir') or '.')
                if start_dir != '.' and not prepared.root.endswith(start_dir):
                    raise InputError(f'{os.path.basename(source)} has no folder {target.options["start_dir"]}')
                is_patched = any(map(_changes_requirements, prepared.patches))
                package = read_source(prepared.root, markers, is_patched)
                unpatched = [edit.pattern for edit in prepared.edits.entries]
                lacks_patch = any(os.path.isdir(path) or _is_authors_file(path) for path in unpatched)
            patched_lines = '\n'.join(map(_changed_lines, prepared.patches))
            self._readings[key] = _Reading(package, patched_lines, prepared.findings, lacks_patch)
        return self._readings[key]


def _installs_its_source(target: Target) -> bool:
    return not target.options.get('dummy_package') and 'install' not in (target.options.get('skipsteps') or ())


def _commands_of(target: Target) -> dict[str, str]:
    return {key: str(target.value(key)) for key in _COMMAND_PARAMETERS if target.options.get(key)}


def _may_install_more(target: Target) -> bool:
    """Whether other packages may get installed with this one. They would then be there for all that follow."""
    if target.options.get('use_pip_for_deps') or target.options.get('use_pip_requirement'):
        return True
    commands = _commands_of(target)
    if _MORE_THAN_OPTIONS.search(commands.get('installopts', '')):
        return True
    return any(map(_INSTALL_COMMAND.search, commands.values()))


def _without_source(target: Target, listed: Package) -> OwnPackage:
    """What the easyconfig alone says about a package."""
    options = target.options
    commands = _commands_of(target)
    commands_text = '\n'.join(commands.values())
    uses_pip = options.get('use_pip') is not False
    doubt_about_code = None
    if commands:
        doubt_about_code = f'{min(commands)} may change that'
    return OwnPackage(
        listed=listed,
        is_extension=target.index is not None,
        extras=tuple(re.findall(r'[\w.-]+', str(options.get('use_pip_extras') or ''))),
        uses_backend=uses_pip and options.get('pip_no_build_isolation') is not False,
        checks_python_version=uses_pip and not _IGNORES_PYTHON_VERSION.search(commands_text),
        doubt=_doubt_about(target, commands),
        doubt_about_code=doubt_about_code,
        edits=commands_text,
    )


def _with_source(package: OwnPackage, reading: _Reading) -> OwnPackage:
    package = replace(package, source=reading.package, edits=f'{package.edits}\n{reading.patched_lines}')
    if reading.lacks_patch_for_packaging:
        return replace(package, doubt='a patch may change that')
    if reading.patch_findings:
        return replace(package, doubt_about_code='a patch may change that')
    return package


def _doubt_about(target: Target, commands: Mapping[str, str]) -> str | None:
    """Why the build of a package may differ from what its source says."""
    if target.easyblock_name not in _PLAIN_EASYBLOCKS:
        return f'{target.easyblock_name or "its easyblock"} may change that'
    keys = [key for key in _OTHER_INSTALLATIONS if target.options.get(key)]
    keys += [key for key, text in commands.items() if _LEAVES_SOURCE.search(text)]
    keys += target.commands_that_may_edit(_SOURCE_FOLDER)
    if has_extract_cmd(target):
        keys.append('extract_cmd')
    if keys:
        return f'{keys[0]} may change that'
    return None


def _runs_pip_check(easyconfig: Easyconfig) -> bool:
    """An extension can turn `sanity_pip_check` on for a whole PythonBundle, but not off."""
    if 'sanitycheck' in (easyconfig.parameters.get('skipsteps') or ()) or not easyconfig.targets:
        return False
    deciding = easyconfig.targets
    if easyconfig.kind is EasyblockKind.PACKAGE:
        deciding = [easyconfig.software]
    elif easyconfig.kind is EasyblockKind.BUNDLE:
        deciding = [easyconfig.software, *easyconfig.targets]
    return any(target.options.get('sanity_pip_check', True) for target in deciding)


def _changes_requirements(patch: str) -> bool:
    """Whether a patch touches a file that the generated metadata was made from. One that is no diff may replace any."""
    try:
        paths = det_patched_files(path=patch) or [patch]
    except EasyBuildError:
        return True
    return any(map(_is_authors_file, paths))


def _is_authors_file(path: str) -> bool:
    return any(fnmatch.fnmatchcase(f'/{path}', f'*/{pattern}') for pattern in AUTHORS_FILES)


def _changed_lines(patch: str) -> str:
    with contextlib.suppress(InputError):
        return '\n'.join(line[1:] for line in read_text(patch).split('\n') if line.startswith(('+', '-')))
    return ''
