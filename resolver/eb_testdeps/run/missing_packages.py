"""Run what can run of a suite that lacks packages, and list the rest as not run.

That is for suites to which no easyconfig has promised anything. A package that the module itself requires is never
excused like this.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from eb_testdeps.check.checks import Checked
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.check.supply import live
from eb_testdeps.check.supply.stdlib import standard_library, was_ever_standard
from eb_testdeps.check.transitive import with_requirements
from eb_testdeps.inside.choice import Part
from eb_testdeps.inside.protocol import Choice
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, errors
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.run.job import Job

#: What the check may have said of a package that turns out to be lacking.
_ABSENCES = (Code.LACKING, Code.MISSING_OPTIONAL, Code.UNDECIDED)


class MissingPackages:
    """What one job lacks. Its `job` and `checked` take the place of those that were given."""

    def __init__(self, job: Job, checked: Checked, choice: Choice) -> None:
        self._choice = choice
        self.job, self._supply, self._needs = job, checked.supply, checked.needs
        self._remedies = ErrorFixes(job.runtime.catalogue, checked.supply, checked.needs.declared)
        missing = [each for each in checked.findings if each.code == Code.MISSING_REQUIRED and self._is_excused(each)]
        #: What is said of each package that is lacking.
        self._findings = {each.package or '': _lacking(each) for each in missing}
        #: The packages that each test file lacks.
        self._blocked: dict[str, list[str]] = {}
        for each in missing:
            for file in sorted(each.files or self._needs.test_files):  # pytest and its plugins are needed by all
                self._blocked.setdefault(file, []).append(each.package or '')
        self._left_out: list[str] = []
        paths = tuple(part for path in job.settings.paths for part in self._startable(path))
        findings = [finding for finding in checked.findings if finding not in missing]
        if paths and all(each.files for each in missing):
            self.job = replace(job, settings=replace(job.settings, paths=paths))
        else:  # these errors stop the step
            findings += self._findings.values()
            self._left_out = list(self._blocked)
        self.checked = replace(checked, findings=tuple(findings))

    def _is_excused(self, finding: Finding) -> bool:
        return not self._is_required_by_module(finding.package or '')

    def _is_required_by_module(self, name: str) -> bool:
        return any(may_import_as(own, name) or may_import_as(name, own) for own in self._lacked_by_module)

    @cached_property
    def _lacked_by_module(self) -> list[str]:
        """What its metadata asks for in vain, and what importing it stumbles over."""
        job, supply = self.job, self._supply
        if supply is None:
            return []
        own = supply.named(job.record.name) or supply.provider(job.software.import_name)
        _, unmet = with_requirements(filter(None, [own]), {}, supply)
        failures = live.try_imports(job.runtime.python, job.suite.env, [job.software.import_name], ())
        return [
            *(entry.name for entry in unmet if not entry.found),
            *(failure.missing for failure in failures if failure.missing),
        ]

    def _startable(self, path: str) -> Iterator[str]:
        """The path without what would keep pytest from starting. Files that merely fail to import can stay.

        pytest loads the conftests of a path, and of its folders that are named test*, before it collects anything.
        """
        if not self._files_in(path) or not self._blocked:
            yield path
        elif self._is_blocked(path):
            self._left_out += self._files_in(path)
        elif not self.job.site_packages and any(map(self._has_early_conftest, self._parts_of(path))):
            yield from (kept for part in self._parts_of(path) for kept in self._startable(part))
        else:
            yield path

    def _files_in(self, path: str) -> list[str]:
        return [file for file in self._needs.test_files if f'{file}/'.startswith(_as_prefix(path))]

    def _is_blocked(self, path: str) -> bool:
        return all(file in self._blocked for file in self._files_in(path))

    def _parts_of(self, path: str) -> list[str]:
        """The files and folders right below it that hold tests."""
        prefix = _as_prefix(path)
        below = (file.removeprefix(prefix) for file in self._files_in(path) if file.startswith(prefix))
        return list(dict.fromkeys(prefix + file.partition('/')[0] for file in below))

    def _has_early_conftest(self, path: str) -> bool:
        is_early = os.path.basename(path).startswith('test') and os.path.isfile(f'{self.job.root}/{path}/conftest.py')
        return is_early and self._is_blocked(path)

    def accounted(self, record: Record) -> Record:
        """The record in which all that lacks a package has not run, with a finding for each such package."""
        part = Part(self._choice, ())
        left_out = [TestResult(file, 'error', uncollected=True) for file in self._left_out if part.has_file(file)]
        tests = {(test.group, test.id): self._excused(test) for test in record.tests}
        tests.update({('', test.id): _not_run(test, self._blocked[test.id]) for test in left_out})
        lacking = dict.fromkeys(name for test in tests.values() for name in test.lacks)
        others = [each for each in record.findings if each.code not in _ABSENCES or each.package not in lacking]
        findings = (*(self._findings[name] for name in lacking if name in self._findings), *others)
        return _unless_empty(replace(record, tests=tuple(tests.values()), findings=findings))

    def excuses(self, message: str) -> bool:
        """Whether a test that fails with that message will count as not run."""
        return self._absent_package(message) is not None

    def _excused(self, test: TestResult) -> TestResult:
        name = self._absent_package(test.message) if test.outcome in ('failed', 'error') else None
        if name is None:
            return test
        # A file shows only the first import that fails.
        return _not_run(test, [name, *(self._blocked.get(test.id, ()) if test.uncollected else ())])

    def _absent_package(self, message: str) -> str | None:
        """The package for want of which a test has failed with that message, if that excuses it."""
        module = missing_module(message) if message.startswith('ModuleNotFoundError') else None
        if module and self._is_there(module):
            return None
        name = self._name_of(module) if module else self._remedies.absent_plugin(message)
        if name is None or self._is_required_by_module(name):
            return None
        if name not in self._findings:
            finding = Finding(Code.MISSING_REQUIRED, ERROR, '', name)
            self._findings[name] = _lacking(self._remedies.fix_for_package(name, module).on(finding))
        return name

    def _is_there(self, module: str) -> bool:
        """Then a test's failure to import it is a real one."""
        supply = self._supply
        if supply is None or supply.provider(module) or supply.can_import(module):
            return True
        return was_ever_standard(module) or module in standard_library(supply.markers['python_full_version'])

    def _name_of(self, module: str) -> str:
        known = (*self._findings, *(entry.requirement.name for entry in self._needs.declared))
        name = next((name for name in known if may_import_as(name, module)), None)
        return name or self.job.runtime.catalogue.distribution_of(module) or module


def _as_prefix(path: str) -> str:
    return f'{os.path.normpath(path)}/'.removeprefix('./')


def _not_run(test: TestResult, names: Sequence[str]) -> TestResult:
    lacks = tuple({canonical(name): name for name in names}.values())
    message = f'it needs {", ".join(lacks)}'
    return TestResult(test.id, 'not-run', test.group, message=message, uncollected=test.uncollected, lacks=lacks)


def _lacking(missing: Finding) -> Finding:
    """Its words are the same in each shard, so that a merged run has it once."""
    message = f'{missing.package} is missing, so the tests that need it have not run'
    return replace(missing, code=Code.LACKING, message=message, evidence=(), files=frozenset())


def _unless_empty(record: Record) -> Record:
    """Files that are only named like tests, such as a package's test_utils.py, are no suite that has failed."""
    faults = errors(record.findings)
    if record.tests or record.part or {finding.code for finding in faults} != {Code.NO_TESTS}:
        return record
    note = Finding(Code.UNTESTED, NOTE, 'the files that are named like tests hold none')
    return replace(record, findings=(note, *(finding for finding in record.findings if finding not in faults)))
