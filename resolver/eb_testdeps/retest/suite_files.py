"""A suite's files as far as they are known without collecting it, and those whose tests depend on one another."""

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
_TIES_TESTS = re.compile(rb'\bmark\.(dependency|depends|order|run|xdist_group|incremental)\b')


class SuiteFiles:
    """They are named as in the ids of tests."""

    def __init__(self, job: Job) -> None:
        self._job = replace(job, settings=replace(job.settings, deselected=()))
        self._root = job.site_packages or job.root

    @cached_property
    def _paths(self) -> dict[str, Path]:
        files = (file for file in gather_needs(self._job.suite).test_files if not os.path.isabs(file))
        return {file: path for file in files if (path := Path(self._root, file)).is_file()}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The bytes of each."""
        return {file: path.stat().st_size for file, path in self._paths.items()}

    @cached_property
    def tied(self) -> list[str]:
        """Those with a mark that ties a test to others."""
        return [file for file, path in self._paths.items() if _TIES_TESTS.search(path.read_bytes())]

    @property
    def for_one_process(self) -> list[str]:
        """Those that are tied; or all, if the suite tells xdist to keep a file's or a class's tests together."""
        suite = self._job.suite
        modes = {all_arguments(call, suite.env).last('--dist') for call in suite.command.calls}
        return list(self._paths) if modes & {'loadfile', 'loadscope'} else self.tied
