"""Make one change at a time to an easyconfig's text, and verify it by reading the result as an easyconfig.

An easyconfig is a Python program, so an edit of its text may do less or more than was meant. Such an edit is undone.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from eb_testdeps.check.supply.recipe import flat_dependencies
from eb_testdeps.eb.easyconfig.differences import without_test_parameters
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.edit import dependencies
from eb_testdeps.edit.changes import (
    DEPENDENCY_LISTS,
    RUNTIME_DEPENDENCIES,
    AddTests,
    Change,
    LoadLater,
    SetDependency,
    TestsChange,
)
from eb_testdeps.edit.definitions import ensure_extension_options
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.parameters import ParameterWriter
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.settings import Settings
from eb_testdeps.support.errors import InputError

UNEXPECTED_RESULT = 'the easyconfig computes that, or uses it elsewhere too'


class CannotEdit(InputError):
    """A change cannot be made, and `fix` says what to write by hand."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.fix = fix


class Editor(abc.ABC):
    """Changes the dependencies in a document. A subclass changes the tests of one of its packages."""

    def __init__(self, document: Document, package: str) -> None:
        self._document = document
        self._package = package
        self._reload()

    def _reload(self) -> None:
        """Apply the pending edits, and read the easyconfig and the package's `target` from the new text."""
        self._document.apply_edits()
        self._easyconfig = Easyconfig.read(self._document.path, self._document.result())
        self.target = self._easyconfig.target_named(self._package)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo the edits of the block if it raises InputError."""
        old_text = self._document.result()
        try:
            yield
        except InputError:
            self._document.start_from(old_text)
            raise
        finally:
            self._reload()

    def dependency_lists(self) -> dict[str, str]:
        """The parameter that lists each direct dependency, by the dependency's name."""
        lists = {}
        for parameter in DEPENDENCY_LISTS:
            for name, *_ in self._dependency_entries(parameter):
                lists[name] = parameter
        return lists

    def apply(self, change: Change) -> list[Finding]:
        """Make a change, and return the notes on it; none if the easyconfig has it already.

        Raises InputError, and changes nothing, if it cannot be made.
        """
        old_text = self._document.result()
        old_unrelated_values = self._unrelated_values()
        with self.transaction():
            findings = [updated(str(change))]
            if isinstance(change, SetDependency):
                self._set_dependency(change)
            elif isinstance(change, LoadLater):
                self._load_later(change)
            elif not isinstance(change, AddTests):
                findings = self._change_tests(change)
            elif self.target.is_skipped:
                raise InputError('skipsteps has the test step')
            else:
                findings = self._add_tests(change)
            if self._unrelated_values() != old_unrelated_values:
                raise InputError(UNEXPECTED_RESULT)
        if self._document.result() == old_text:
            return []
        return findings

    @abc.abstractmethod
    def _add_tests(self, change: AddTests) -> list[Finding]:
        """Give the package tests, and return the notes on that."""

    @abc.abstractmethod
    def _change_tests(self, change: TestsChange) -> list[Finding]:
        """Change which of the package's tests run, or how, and return the notes on that."""

    def _set_parameters(self, values: Mapping[str, Any]) -> None:
        """Set parameters of the package, in its options if it is an extension."""
        index = self.target.index
        if index is not None:
            ensure_extension_options(self._document, index)
            self._reload()
        for name, value in values.items():
            ParameterWriter(self._document, index).set_value(name, value)
            self._reload()

    def _unrelated_values(self) -> tuple[Mapping[str, Any], list[Settings]]:
        """The values that no change may touch: all other parameters, and the test settings of the other packages."""
        parameters = without_test_parameters(self._easyconfig.parameters)
        for parameter in (*DEPENDENCY_LISTS, 'sanity_check_commands'):
            parameters.pop(parameter, None)
        return parameters, self._other_settings(self._easyconfig)

    def _other_settings(self, easyconfig: Easyconfig) -> list[Settings]:
        return [target.settings() for target in easyconfig.targets if target.name != self._package]

    def _set_dependency(self, change: SetDependency) -> None:
        new_entry = change.as_tuple()
        entries_with_same_name = []
        other_entries = []
        for entry in self._dependency_entries(*DEPENDENCY_LISTS):
            if entry[0] == new_entry[0]:
                entries_with_same_name.append(entry)
            else:
                other_entries.append(entry)

        if any(_name_version_suffix(entry) == new_entry for entry in entries_with_same_name):
            return
        has_version_by_arch = any(isinstance(entry[1], dict) for entry in entries_with_same_name)
        if change.parameter not in DEPENDENCY_LISTS or has_version_by_arch:
            raise InputError(UNEXPECTED_RESULT)

        dependencies.set_dependency(self._document, change)
        self._reload()
        other_entries_now = [entry for entry in self._dependency_entries(*DEPENDENCY_LISTS) if entry != new_entry]
        if other_entries_now != other_entries:
            raise InputError(UNEXPECTED_RESULT)

    def _load_later(self, change: LoadLater) -> None:
        old_lists = self.dependency_lists()
        if change.name not in old_lists:
            raise InputError('it is no direct dependency')
        parameter = old_lists[change.name]
        if change.follows_runtime_dependency:
            parameter = RUNTIME_DEPENDENCIES
        entries = self._dependency_entries(parameter)
        if entries and entries[-1][0] == change.name:
            return

        dependencies.move_to_end(self._document, change.name, parameter, change.reason)
        self._reload()
        if self.dependency_lists() != {**old_lists, change.name: parameter}:
            raise InputError(UNEXPECTED_RESULT)

    def _dependency_entries(self, *parameters: str) -> list[tuple[Any, ...]]:
        """The entries of some lists of dependencies, as tuples."""
        entries = []
        for parameter in parameters:
            for entry in flat_dependencies(self._easyconfig.parameters, parameter):
                if isinstance(entry, dict):
                    entries.append((entry['name'], entry['version']))
                else:
                    entries.append(tuple(entry))
        return entries


def updated(description: str) -> Finding:
    return Finding(Code.UPDATED, NOTE, description)


def _name_version_suffix(entry: tuple[Any, ...]) -> tuple[Any, ...]:
    """A dependency tuple without its toolchain, and without its version suffix if that is empty."""
    return tuple(part for part in entry[:3] if part)
