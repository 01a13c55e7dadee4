"""Find the cause, and its fix, when a step other than the tests has failed: a backend, an import or a compiler."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.installing.backends import (
    MINIMUM_VERSIONS,
    NAMESPACED_BACKENDS,
    MinimumVersion,
    distribution_of_backend,
)
from eb_testdeps.check.installing.build_findings import fix_for_old_backend
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.stdlib import removed_in
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.support.text import one_line

_MAX_LINE_CHARS = 1000
_MAX_SANITY_CHECK_CAUSES = 5
#: pip puts this before the cause of an error of its own.
_PIPS_ARROW = '╰─> '

#: A line without one of these is no error, which spares it the longer patterns.
_ERROR_WORDS = re.compile(r"rror|ERROR|Unavailable|Exception|find -l|undefined ref|\.p(?:yx|xd):|'name'")
_COMPILER_ERROR = re.compile(
    r'\S+[:(]\d+\)?(?::\d+)?: (?:fatal |catastrophic )?error\b'  # GCC, clang, Intel's compilers and nvcc
    r'|\S+\.p(?:yx|xd):\d+:\d+: '
    r'|(?:Fatal )?Error: .* at \(1\)'  # gfortran
    r'|\S+: (?:fatal )?error: (?:unrecognized|unsupported|unknown|cannot execute)'
    r'|\S*ld[.\w]*: (?:error: )?(?:cannot|unable to) find|.*: undefined reference to '
    r'|error\[E\d+\]'
)
_BUILD_TOOL_ERROR = re.compile(r'CMake Error\b|\S*meson\.build:\d+:\d+: ERROR: ')
_EXCEPTION = re.compile(r'(?:\w+\.)*[A-Z]\w*(?:Error|Exception|Unavailable): \S|(?:configuration )?error: |ERROR: ')
_PYTHON_EXCEPTION = re.compile(r'(?:\w+\.)*[A-Z]\w*(?:Error|Exception): ')
_IN_TRACEBACK_FRAME = '", line '
#: Tools say this after the error of a program that they have called.
_CONSEQUENCE = re.compile(
    r'^error: [a-z]+(-[a-z]+)+$'  # the name that pip gives a kind of error, such as subprocess-exited-with-error
    r'|Failed (building|to build)|Could not build'
    r'|[Cc]ommand .*(failed|returned non-zero|errored out)|CompileError|LinkError|ERROR: Exception:'
    r'|BackendUnavailable: Traceback|ERROR: (Installation|Build) of|ERROR: Shell command|could not compile'
)

#: If a backend's whole namespace is missing, Python names only that.
_BACKENDS_BY_NAMESPACE = {'pdm': 'pdm-backend', 'poetry': 'poetry-core'}
_NO_BACKEND = re.compile(r"BackendUnavailable: Cannot import '(?P<module>[\w.]+)'")
_NO_MODULE = re.compile(r"No module named '?(?P<module>[\w.]+)")
_NO_PLUGIN = re.compile(r'Unknown (?:build hook|metadata hook|version source): (?P<plugin>[\w.-]+)')
_NO_TOOL = re.compile(r"""(?:Unknown compiler\(s\): \[\[|Program |Dependency )['"](?P<name>[\w.-]+)""")
_NO_HEADER = re.compile(r"""error: '?(?P<file>[\w./+-]+\.[\w+]+)(?:: No such file|' file not found)""")
_NO_LIBRARY = re.compile(r'find (?:library )?-l(?P<short>[\w+.-]+)|(?P<file>lib[\w+.-]+): cannot open shared object')
_WARNING_AS_ERROR = re.compile(r'\[-W(?:error[=,](?:-W)?)?(?P<name>[\w+-]+)\]$')
_IMPORT_COMMAND = re.compile(r"""-c ['"]import (?P<module>[\w.]+)""")
#: EasyBuild words the failure of one of `sanity_check_commands` in one way, and that of its own import in another.
_OWN_SANITY_COMMAND = 'sanity check command '
_MODULENAME_CHECK = re.compile(r'command ".*" failed')


@dataclass
class OutputErrors:
    """The error that ended a command, picked from its output line by line."""

    #: The line that says the most; empty if none does.
    line: str = ''
    is_from_compiler: bool = False
    #: The line names an exception, but has no traceback. A script may have printed it, and gone on.
    is_only_printed: bool = False
    #: CMake has its message below its heading.
    _is_heading: bool = False
    _is_in_traceback: bool = False

    @classmethod
    def of(cls, lines: Iterable[str]) -> OutputErrors:
        errors = cls()
        for line in lines:
            errors.read(line)
        return errors

    def read(self, line: str) -> None:
        """The last error counts, since a build goes on after many. Of a run of compiler errors it is the first."""
        if self._is_heading and line.strip():
            self._is_heading = False
            self.line += f' {line[:_MAX_LINE_CHARS].strip()}'
        if _IN_TRACEBACK_FRAME in line:
            self._is_in_traceback = True
        if not _ERROR_WORDS.search(line):
            return
        text = line[:_MAX_LINE_CHARS].strip().removeprefix(_PIPS_ARROW)
        if _COMPILER_ERROR.match(text) or _BUILD_TOOL_ERROR.match(text):
            if not self.is_from_compiler:
                self.line = text
                self.is_from_compiler = True
                self.is_only_printed = False
                self._is_heading = text.startswith('CMake') and text.endswith(':')
        elif _refused_feature(self.line):
            pass  # setuptools follows its reason with a vaguer exception
        elif _refused_feature(text) or (_EXCEPTION.match(text) and not _CONSEQUENCE.search(text)):
            self._read_error(text, is_from_pip=_PIPS_ARROW in line)

    def _read_error(self, text: str, is_from_pip: bool) -> None:
        was_raised = self._is_in_traceback or is_from_pip
        is_only_printed = not was_raised and _PYTHON_EXCEPTION.match(text) is not None
        self._is_in_traceback = False
        if is_only_printed and self.line and not self.is_only_printed:
            return  # Python buffers what a script prints, so that often comes after the error which has ended it
        self.line = text
        self.is_from_compiler = False
        self.is_only_printed = is_only_printed


def build_step_finding(errors: OutputErrors, catalogue: Callable[[], Catalogue]) -> Finding | None:
    """The cause in the output of a command that builds or installs; None if that has no error that we can pick out."""
    if not errors.line:
        return None
    return _marked_if_guessed(_failed_build_command(errors, catalogue), errors)


def _failed_build_command(errors: OutputErrors, catalogue: Callable[[], Catalogue]) -> Finding:
    line = errors.line
    if minimum := _refused_feature(line):
        message = f'{minimum.distribution} refuses {minimum.feature}, for which it takes version {minimum.version}'
        finding = Finding(Code.OLD_BACKEND, ERROR, message, minimum.distribution, evidence=_quoted(line))
        return fix_for_old_backend(Package(minimum.distribution, None), minimum, catalogue()).apply_to(finding)

    if match := _NO_BACKEND.search(line):
        return _missing_for_build(match['module'], line, catalogue())
    match = _NO_MODULE.search(line)
    if match and _is_whole_package(match['module'], catalogue):
        return _missing_for_build(match['module'], line, catalogue())
    if match := _NO_PLUGIN.search(line):
        return _missing_for_build(f'hatch-{match["plugin"]}', line, catalogue())
    if 'Unknown classifier' in line:
        fix = 'remove that classifier from pyproject.toml with a patch; trove-classifiers is too old to know it'
        return Finding(Code.STEP_FAILED, ERROR, f'the backend refuses the metadata: {one_line(line, 300)}', fix=fix)
    if 'requires a different Python' in line:
        fix = 'take a version for this Python, or a toolchain generation with another Python'
        return Finding(Code.PYTHON_VERSION, ERROR, one_line(line.removeprefix('ERROR: '), 300), fix=fix)

    headline = 'compiling failed' if errors.is_from_compiler else 'the build failed'
    return Finding(Code.STEP_FAILED, ERROR, f'{headline}: {one_line(line, 300)}', fix=_fix_for(line, catalogue))


def sanity_check_findings(error_lines: Sequence[str], catalogue: Callable[[], Catalogue]) -> list[Finding]:
    """The causes in the error of a sanity check, which holds the output of its failed commands."""
    finding_by_error: dict[str, Finding] = {}
    for lines in _by_command(error_lines):
        errors = OutputErrors.of(lines)
        line = errors.line.removesuffix(',')  # EasyBuild puts a comma between the extensions' outputs
        if line and line not in finding_by_error:
            finding_by_error[line] = _marked_if_guessed(_failed_sanity_command(lines[0], line, catalogue), errors)
        if len(finding_by_error) == _MAX_SANITY_CHECK_CAUSES:
            break
    return list(finding_by_error.values())


def _marked_if_guessed(finding: Finding, errors: OutputErrors) -> Finding:
    if not errors.is_only_printed:
        return finding
    return replace(finding, message=f'{finding.message} (a guess: the command printed this error without a traceback)')


def _by_command(error_lines: Sequence[str]) -> list[list[str]]:
    """The lines for each failed command of a sanity check. The first of them names the command."""
    commands: list[list[str]] = []
    for line in error_lines:
        if not commands or _OWN_SANITY_COMMAND in line or _MODULENAME_CHECK.search(line):
            commands.append([])
        commands[-1].append(line)
    return commands


def _refused_feature(line: str) -> MinimumVersion | None:
    for minimum in MINIMUM_VERSIONS:
        if re.search(minimum.refusal, line):
            return minimum
    return None


def _is_whole_package(module: str, catalogue: Callable[[], Catalogue]) -> bool:
    """Whether a module that Python has not found stands for a missing distribution.

    A dotted name shows that its parent was found. So it is a part that this version lacks, unless a namespace has it.
    """
    return '.' not in module or module in NAMESPACED_BACKENDS or catalogue().knows(module)


def _missing_for_build(module: str, line: str, catalogue: Catalogue) -> Finding:
    top_level_name = module.partition('.')[0]
    backend = _BACKENDS_BY_NAMESPACE.get(module) or distribution_of_backend(module)
    name = backend or _distribution_of(module, catalogue)
    finding = Finding(Code.BUILD_REQUIREMENT, ERROR, f'the build needs {name}', name, evidence=_quoted(line))
    if python_version := removed_in(top_level_name):
        return replace(finding, fix=f'Python {python_version} removed {name}: patch the code that imports it')
    return catalogue.fix(name, top_level_name, SpecifierSet(), is_declared=bool(backend)).apply_to(finding)


def _distribution_of(module: str, catalogue: Catalogue) -> str:
    if not catalogue.knows(module):
        module = module.partition('.')[0]
    return catalogue.distribution_of(module) or module


def _failed_sanity_command(heading: str, line: str, catalogue: Callable[[], Catalogue]) -> Finding:
    """`heading` is the line that names the command, and `line` is the command's error."""
    command = _IMPORT_COMMAND.search(heading)
    imported = command['module'] if command else ''
    subject = f'import {imported}' if imported else 'a command'
    message = f'{subject} failed in the sanity check: {one_line(line, 300)}'
    match = _NO_MODULE.search(line)
    if match is None:
        return Finding(Code.STEP_FAILED, ERROR, message, fix=_fix_for(line, catalogue))

    module = match['module']
    is_imported_module = f'{imported}.'.startswith(f'{module}.')
    if is_imported_module and _OWN_SANITY_COMMAND not in heading:
        return Finding(Code.STEP_FAILED, ERROR, message, fix="set 'modulename' to a module that the package installs")
    if not _is_whole_package(module, catalogue):
        return Finding(Code.STEP_FAILED, ERROR, message)
    if python_version := removed_in(module):
        fix = f'Python {python_version} removed {module}: patch the code that imports it'
        return Finding(Code.STEP_FAILED, ERROR, message, fix=fix)
    name = _distribution_of(module, catalogue())
    message = f'{subject} failed in the sanity check, because {name} is missing'
    finding = Finding(Code.MISSING_REQUIRED, ERROR, message, name, evidence=_quoted(line))
    return catalogue().fix(name, module, SpecifierSet(), runtime=True).apply_to(finding)


def _fix_for(line: str, catalogue: Callable[[], Catalogue]) -> str | None:
    """The fix for an error of a compiler, a linker or the loader."""
    tool = _NO_TOOL.search(line)
    if tool and catalogue().knows(tool['name']):
        return catalogue().fix(tool['name'], None, SpecifierSet()).text
    if header := _NO_HEADER.search(line):
        folder = header['file'].partition('/')[0]
        if folder in ('numpy', 'pybind11', 'nanobind'):
            return catalogue().fix(folder, None, SpecifierSet(), is_declared=True).text
        return f'add the library that has {header["file"]} to dependencies'
    if library := _NO_LIBRARY.search(line):
        file_name = library['file'] or f'lib{library["short"]}'
        return f'add the library that has {file_name} to dependencies'
    if warning := _WARNING_AS_ERROR.search(line):
        return f'patch the code, or add -Wno-error={warning["name"]} to extra_cflags or extra_cxxflags in toolchainopts'
    return None


def _quoted(line: str) -> tuple[str, ...]:
    return (f'| {one_line(line, 300)}',)
