"""The entry point of the pytest plugin, which starts the recorder if there is a plan.

Any pytest that a command starts loads this file, however old that pytest or its Python is. So this file imports the
rest of the plugin only once it knows that it can run, and lets no exception out. It must raise no warning either,
because a suite may turn warnings into errors.
"""

import os
import sys
from typing import Any, Generator

import pytest


def pytest_addoption() -> None:
    """Give an xdist worker its GPU and cores. This hook is the first, so no other plugin has imported anything yet."""
    try:
        if _should_record():
            from .workers import enter_slot

            enter_slot()
    except Exception as error:
        _print_failure(error)


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    """Start recording before the project's code runs, so that a pytest which fails to start is in the ledger too."""
    recorder = None
    try:
        if _should_record():
            from .recorder import start_recording

            recorder = start_recording(early_config)
    except Exception as error:  # on another node, say, which does not see our folder
        _print_failure(error)
    outcome = yield
    if recorder and outcome.excinfo:
        recorder.record_failure_to_start(outcome.excinfo[1])


def _should_record() -> bool:
    has_python_3_8 = sys.hexversion >= 0x03080000
    has_pytest_7 = hasattr(pytest, 'version_tuple')
    return has_python_3_8 and has_pytest_7 and 'EB_TESTDEPS_PLAN' in os.environ


def _print_failure(error: Exception) -> None:
    sys.stderr.write(f'eb-testdeps cannot count these tests: {error!a}\n')
