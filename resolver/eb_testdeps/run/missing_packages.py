"""Run what can run of a suite that lacks packages, and list the other tests as not run.

This is only for suites that the easyconfig does not run, and whose requirements it therefore need not provide. A test
that lacks a package which the installed module itself requires is never excused.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from eb_testdeps.check.checks import CheckResult
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.check.supply import live
from eb_testdeps.check.supply.stdlib import is_standard_in_some_versions, standard_library
from eb_testdeps.check.transitive import requirement_closure
from eb_testdeps.inside.choice import Part
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, errors
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.run.job import Job

#: The check's findings on a package that give way to ours, once a test has not run for want of that package.
_SUPERSEDED_CODES = (Code.LACKING, Code.MISSING_OPTIONAL, Code.UNDECIDED)


class MissingPackages:
    """The packages that one job's tests lack.

    The caller goes on with the attributes `job` and `checked`. These are without the test paths that cannot run, and
    without the check's errors about their packages.
    """

    def __init__(self, job: Job, checked: CheckResult, choice: Choice) -> None:
        self.job = job
        self._choice = choice
        self._supply = checked.supply
        self._needs = checked.needs
        self._fixes = ErrorFixes(job.runtime.catalogue, checked.supply, checked.needs.declared)
        #: The finding for each missing package.
        self._findings: dict[str, Finding] = {}
        #: The packages that each test file lacks.
        self._packages_by_file: dict[str, list[str]] = {}
        #: The test files that pytest does not get to see.
        self._left_out_files: list[str] = []

        findings = []
        is_needed_by_all = False
        for finding in checked.findings:
            package = finding.package or ''
            if finding.code != Code.MISSING_REQUIRED or self._is_required_by_module(package):
                findings.append(finding)
                continue
            self._findings[package] = _as_lacking(finding)
            if not finding.files:  # pytest itself, or one of its plugins
                is_needed_by_all = True
            for file in sorted(finding.files or self._needs.test_files):
                self._packages_by_file.setdefault(file, []).append(package)

        paths: list[str] = []
        for path in job.settings.paths:
            paths += self._narrow_path(path)
        if paths and not is_needed_by_all:
            settings = replace(job.settings, paths=tuple(paths))
            self.job = replace(job, settings=settings)
        else:  # nothing can run, so these errors stop the step
            findings += self._findings.values()
            self._left_out_files = list(self._packages_by_file)
        self.checked = replace(checked, findings=tuple(findings))

    def excuses(self, message: str) -> bool:
        """Whether a test that fails with this message will count as not run."""
        return self._missing_package_in(message) is not None

    def mark_as_not_run(self, record: Record) -> Record:
        """The record in which each test that lacks a package has not run, with a finding for each such package."""
        tests = {}
        for test in record.tests:
            tests[test.group, test.id] = self._excuse(test)
        part = Part(self._choice, ())
        for file in self._left_out_files:
            if part.has_file(file):
                uncollected = TestResult(file, 'error', uncollected=True)
                tests['', file] = _as_not_run(uncollected, self._packages_by_file[file])

        lacking: list[str] = []
        for test in tests.values():
            lacking += test.lacks
        packages = dict.fromkeys(lacking)
        findings = [self._findings[package] for package in packages if package in self._findings]
        for finding in record.findings:
            is_superseded = finding.code in _SUPERSEDED_CODES and finding.package in packages
            if not is_superseded:
                findings.append(finding)
        return _untested_if_empty(replace(record, tests=tuple(tests.values()), findings=tuple(findings)))

    # The test paths

    def _narrow_path(self, path: str) -> Iterator[str]:
        """The parts of a test path with which pytest can start. Files that merely fail to import can stay.

        pytest loads the conftest.py of a path, and of its folders that are named test*, before it collects anything.
        """
        if not self._test_files_in(path) or not self._packages_by_file:
            yield path
        elif self._lacks_packages_everywhere(path):
            self._left_out_files += self._test_files_in(path)
        elif not self.job.site_packages and self._has_failing_early_conftest(path):
            for child in self._children_with_tests(path):
                yield from self._narrow_path(child)
        else:
            yield path

    def _test_files_in(self, path: str) -> list[str]:
        prefix = _folder_prefix(path)
        return [file for file in self._needs.test_files if f'{file}/'.startswith(prefix)]

    def _lacks_packages_everywhere(self, path: str) -> bool:
        return all(file in self._packages_by_file for file in self._test_files_in(path))

    def _children_with_tests(self, path: str) -> list[str]:
        """The files and folders right below a path that hold tests."""
        prefix = _folder_prefix(path)
        children = []
        for file in self._test_files_in(path):
            if file.startswith(prefix):
                name = file.removeprefix(prefix).partition('/')[0]
                children.append(prefix + name)
        return list(dict.fromkeys(children))

    def _has_failing_early_conftest(self, path: str) -> bool:
        """Whether a folder test* right below a path has a conftest.py that may lack a package, as all its tests do."""
        for child in self._children_with_tests(path):
            conftest = f'{self.job.root}/{child}/conftest.py'
            is_loaded_early = os.path.basename(child).startswith('test') and os.path.isfile(conftest)
            if is_loaded_early and self._lacks_packages_everywhere(child):
                return True
        return False

    # The failures

    def _excuse(self, test: TestResult) -> TestResult:
        """The result as not run if the test has failed for want of a package, and else unchanged."""
        if test.outcome not in ('failed', 'error'):
            return test
        package = self._missing_package_in(test.message)
        if package is None:
            return test
        packages = [package]
        if test.uncollected:  # a file shows only the first import that fails
            packages += self._packages_by_file.get(test.id, [])
        return _as_not_run(test, packages)

    def _missing_package_in(self, message: str) -> str | None:
        """The package whose absence a failure's message shows, if that excuses the test. It gets a finding too."""
        module = None
        if message.startswith('ModuleNotFoundError'):
            module = missing_module(message)

        package: str | None
        if not module:
            package = self._fixes.absent_plugin(message)
        elif self._is_installed(module):
            return None
        else:
            package = self._distribution_of(module)
        if package is None or self._is_required_by_module(package):
            return None

        if package not in self._findings:
            fix = self._fixes.fix_for_package(package, module)
            finding = Finding(Code.MISSING_REQUIRED, ERROR, message='', package=package)
            self._findings[package] = _as_lacking(fix.apply_to(finding))
        return package

    def _is_installed(self, module: str) -> bool:
        """Whether a module is there, or may be, so that a test's failure to import it is a real failure."""
        supply = self._supply
        if supply is None or supply.provider(module) or supply.can_import(module):
            return True
        return is_standard_in_some_versions(module) or module in standard_library(supply.markers['python_full_version'])

    def _distribution_of(self, module: str) -> str:
        declared = [entry.requirement.name for entry in self._needs.declared]
        for package in [*self._findings, *declared]:
            if may_import_as(package, module):
                return package
        return self.job.runtime.catalogue.distribution_of(module) or module

    # The installed module's own requirements

    def _is_required_by_module(self, package: str) -> bool:
        return any(may_import_as(name, package) or may_import_as(package, name) for name in self._missing_for_module)

    @cached_property
    def _missing_for_module(self) -> list[str]:
        """The missing packages that the metadata of the package under test requires, or that importing it needs."""
        job = self.job
        supply = self._supply
        if supply is None:
            return []
        import_name = job.software.import_name

        names = []
        package = supply.named(job.record.name) or supply.provider(import_name)
        if package:
            _, unmet = requirement_closure([package], {}, supply)
            names = [requirement.name for requirement in unmet if not requirement.found]
        for failure in live.try_imports(job.runtime.python, job.suite.env, [import_name], ()):
            if failure.missing:
                names.append(failure.missing)
        return names


def _folder_prefix(path: str) -> str:
    """What the names of all files below a path start with."""
    return f'{os.path.normpath(path)}/'.removeprefix('./')


def _as_not_run(test: TestResult, packages: Sequence[str]) -> TestResult:
    spellings = {canonical(package): package for package in packages}
    lacks = tuple(spellings.values())
    message = f'it needs {", ".join(lacks)}'
    return TestResult(test.id, 'not-run', test.group, message=message, uncollected=test.uncollected, lacks=lacks)


def _as_lacking(finding: Finding) -> Finding:
    """The finding that tests have not run for want of a package."""
    # All shards word it alike, so that a merged run has it once.
    message = f'{finding.package} is missing, so the tests that need it have not run'
    return replace(finding, code=Code.LACKING, message=message, evidence=(), files=frozenset())


def _untested_if_empty(record: Record) -> Record:
    """The record without its error if the files were only named like tests, as a package's test_utils.py may be."""
    error_codes = {finding.code for finding in errors(record.findings)}
    if record.tests or record.part or error_codes != {Code.NO_TESTS}:
        return record
    note = Finding(Code.UNTESTED, NOTE, 'the files that are named like tests hold none')
    other_findings = [finding for finding in record.findings if finding.severity != ERROR]
    return replace(record, findings=(note, *other_findings))
