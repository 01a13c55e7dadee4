"""Importing this makes unittest start the recorder, as unittest has no plugins, and has a test script watched.

Each Python of a test command imports it at its start. So it loads nothing until unittest runs tests, and then lets no
exception of ours out.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow down each start
if TYPE_CHECKING:
    from typing import Any

    from .recorder import UnittestRecorder

#: The classes and methods by which unittest is entered, from the outermost.
_ENTRANCES = (('TestProgram', '__init__'), ('TextTestRunner', 'run'), ('TestSuite', 'run'))
#: A script with one of these in its text is there to run tests.
_SIGNS_OF_UNITTEST = (b'unittest.main(', b'absltest.main(', b'TextTestRunner', b'TestCase)')
_SIGN_OF_PYTEST = b'pytest.main('
#: So is a module with one of these words in its name.
_TEST_WORDS = frozenset([b'runtests', b'selftest', b'test', b'testing', b'tests'])
_MAX_SCRIPT_BYTES = 1 << 22
_recorder: UnittestRecorder | None = None
#: The traceback of each test module that could not be loaded, until a runner reports it as a test's outcome.
_unloaded: dict[str, str] = {}


class _Waiter:
    """A finder that finds nothing by itself, and leaves `sys.meta_path` once unittest has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """For unittest, what the other finders have, with a loader that wraps its entrances."""
        if name != 'unittest':
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, 'find_spec'))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and hasattr(spec.loader, '__dict__'):
            execute = spec.loader.exec_module

            def execute_and_wrap(module: Any) -> None:
                del spec.loader.exec_module
                execute(module)
                sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
                _wrap_entrances(module)

            spec.loader.exec_module = execute_and_wrap
        return spec


def _wrap_entrances(unittest: Any) -> None:
    for name, method in _ENTRANCES:
        if owner := getattr(unittest, name, None):  # a project may have a module of that name
            setattr(owner, method, _recorded(getattr(owner, method)))
    if loader := getattr(unittest, 'TestLoader', None):
        loader.loadTestsFromName = _noting_failures(loader.loadTestsFromName)


def _noting_failures(load: Any) -> Any:
    """A project's own runner may load the modules one by one, and pass over those that lack something."""
    import functools  # which unittest has loaded by now

    @functools.wraps(load)
    def load_and_note(loader: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        if _recorder is not None or not _is_outside_tests():
            return load(loader, name, *args, **kwargs)
        try:
            suite = load(loader, name, *args, **kwargs)
        except Exception:
            import traceback

            _note_unloaded(name, traceback.format_exc())
            raise
        for case in getattr(suite, '_tests', ()):
            if type(case).__name__ == '_FailedTest':
                _note_unloaded(name, str(case._exception))
                case.addCleanup(_unloaded.pop, name, None)
        return suite

    return load_and_note


def _note_unloaded(name: str, trace: str) -> None:
    import atexit

    atexit.unregister(_record_unloaded)
    atexit.register(_record_unloaded)
    _unloaded[name] = trace


def _record_unloaded() -> None:
    """Give those modules an outcome, unless such an error has ended the script."""
    if _unloaded and not hasattr(sys, 'last_value') and (recorder := _start()):
        recorder.report_unloaded(_unloaded)
        recorder.close()


def _recorded(method: Any) -> Any:
    import functools  # which unittest has loaded by now

    @functools.wraps(method)
    def recorded(self: Any, *args: Any, **kwargs: Any) -> Any:
        global _recorder
        is_outermost = _recorder is None
        recorder = _recorder = _recorder or _start()
        if recorder is None:
            return method(self, *args, **kwargs)
        try:
            with recorder.around(self, [*args, *kwargs.values()]):
                return method(self, *args, **kwargs)
        finally:
            if is_outermost:
                _recorder = None
                recorder.close()

    return recorded


def _is_outside_tests() -> bool:
    return 'EB_TESTDEPS_PLAN' in os.environ and 'EB_TESTDEPS_PARENT' not in os.environ


def _watch_if_test_script() -> None:
    first, *arguments = sys.argv
    with open('/proc/self/cmdline', 'rb') as file:
        words = file.read().split(b'\0')[:-1]
    target = words[-len(arguments) - 1]  # the script, the module's name, or the code
    text = target
    if first not in ('-c', '-m') and os.path.isfile(first):
        with open(first, 'rb') as file:
            text = file.read(_MAX_SCRIPT_BYTES)
    name = os.path.basename(first)
    is_test_file = name.endswith('_test.py') or (name.startswith('test_') and name.endswith('.py'))
    runs_unittest = is_test_file or any(sign in text for sign in _SIGNS_OF_UNITTEST)
    is_test_module = first == '-m' and not _TEST_WORDS.isdisjoint(target.replace(b'_', b'.').split(b'.'))
    if runs_unittest or is_test_module or _SIGN_OF_PYTEST in text:
        from ..scripts import watch

        watch([first, os.fsdecode(target), *arguments] if first in ('-c', '-m') else sys.argv, runs_unittest)


def _start() -> UnittestRecorder | None:
    """None for tests that a pytest runs, or that another test has started."""
    if not _is_outside_tests():
        return None
    try:
        from .recorder import start_recording

        return start_recording()
    except Exception as error:
        del os.environ['EB_TESTDEPS_PLAN']  # or each inner suite would try again
        sys.stderr.write(f'eb-testdeps cannot count these tests: {error!a}\n')
        return None


if 'unittest' in sys.modules:
    _wrap_entrances(sys.modules['unittest'])
else:
    sys.meta_path.insert(0, _Waiter())
if _is_outside_tests():
    try:  # noqa: SIM105, as importing contextlib would slow down each start
        _watch_if_test_script()
    except Exception:  # then its tests still count, and only its early death is missed
        pass
