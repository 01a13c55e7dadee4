"""List a suite's test files without running pytest, and tell in which of them the tests depend on one another."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.check.needs.gather import gather_needs
from eb_testdeps.run.job import Job

#: The marks of pytest-dependency, pytest-depends, pytest-order, pytest-ordering, xdist, and pytest's own recipe.
_DEPENDENCY_MARK = re.compile(rb'\bmark\.(dependency|depends|order|run|xdist_group|incremental)\b')
#: With these values of --dist, xdist keeps the tests of a file or a class in one process.
_GROUPING_DIST_MODES = {'loadfile', 'loadscope'}


class SuiteFiles:
    """The test files of a job, named as in the ids of its tests. Nothing is read before it is asked for."""

    def __init__(self, job: Job) -> None:
        self._job = replace(job, settings=replace(job.settings, deselected=()))
        self._root = job.site_packages or job.root

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The size of each file, in bytes."""
        return {file: path.stat().st_size for file, path in self._paths.items()}

    @cached_property
    def with_dependency_marks(self) -> list[str]:
        """The files with a mark that ties a test to other tests."""
        return [file for file, path in self._paths.items() if _DEPENDENCY_MARK.search(path.read_bytes())]

    @property
    def unsplittable(self) -> list[str]:
        """The files whose tests must all run in the same shard."""
        suite = self._job.suite
        dist_modes = {all_arguments(call, suite.env).last('--dist') for call in suite.command.calls}
        if dist_modes & _GROUPING_DIST_MODES:
            return list(self._paths)
        return self.with_dependency_marks

    @cached_property
    def _paths(self) -> dict[str, Path]:
        paths = {}
        for file in gather_needs(self._job.suite).test_files:
            path = Path(self._root, file)
            if not os.path.isabs(file) and path.is_file():
                paths[file] = path
        return paths
