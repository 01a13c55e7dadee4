"""The entry point of the pytest plugin, which starts the recorder if there is a plan.

Any pytest that a command starts loads this file, however old it or its Python is. So it imports the rest only once it
knows that they can run, and lets no exception out. It must raise no warning, because a suite may turn them into errors.
"""

import os
import sys
from typing import Any, Generator

import pytest


def _is_wanted() -> bool:
    new_enough = sys.hexversion >= 0x03080000 and hasattr(pytest, 'version_tuple')  # which came with pytest 7
    return new_enough and 'EB_TESTDEPS_PLAN' in os.environ


def _give_up(error: Exception) -> None:
    sys.stderr.write(f'eb-testdeps cannot count these tests: {error!a}\n')


def pytest_addoption() -> None:
    """The first hook to be called: a worker must have its GPU and cores before another plugin imports anything."""
    try:
        if _is_wanted():
            from .workers import enter_slot

            enter_slot()
    except Exception as error:
        _give_up(error)


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    """Start recording before the project's code runs, so that a pytest which fails to start is in the ledger too."""
    recorder = None
    try:
        if _is_wanted():
            from .recorder import start_recording

            recorder = start_recording(early_config)
    except Exception as error:  # on another node, say, which does not see our folder
        _give_up(error)
    outcome = yield
    if recorder and outcome.excinfo:
        recorder.could_not_start(outcome.excinfo[1])
