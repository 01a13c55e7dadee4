"""Hook into unittest, which has no plugins. Importing this module is all that it takes.

The methods that start a unittest run are wrapped so that they start the recorder. And if this process is a test script,
`scripts` watches it from the start.

Every Python of a test command imports this module as it starts. So it imports nothing more until that is needed, and
lets no exception of ours out.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow down each start
if TYPE_CHECKING:
    from typing import Any

    from .recorder import UnittestRecorder

#: The classes and methods that start a unittest run, from the outermost to the innermost.
_ENTRY_METHODS = (('TestProgram', '__init__'), ('TextTestRunner', 'run'), ('TestSuite', 'run'))
#: A script with one of these strings in its code is a test script.
_SIGNS_OF_UNITTEST = (b'unittest.main(', b'absltest.main(', b'TextTestRunner', b'TestCase)')
_SIGN_OF_PYTEST = b'pytest.main('
#: A module that is run with -m is a test script if one of these words is in its name.
_TEST_MODULE_WORDS = frozenset([b'runtests', b'selftest', b'test', b'testing', b'tests'])
_MAX_SCRIPT_BYTES = 1 << 22

#: The recorder of the unittest run that is going on in this process.
_active_recorder: UnittestRecorder | None = None
#: The traceback of each test module that has failed to load, until a runner reports it as a test's outcome.
_load_failures: dict[str, str] = {}


def _install() -> None:
    if 'EB_TESTDEPS_UNSET' in os.environ:
        _restart_without_variables()
    if 'unittest' in sys.modules:
        _patch_unittest(sys.modules['unittest'])
    else:
        sys.meta_path.insert(0, _PatchOnImport())
    if _should_record():
        try:  # noqa: SIM105, as importing contextlib would slow down each start
            _watch_if_test_script()
        except Exception:  # the script's tests still count, and only an early death is missed
            pass


def _restart_without_variables() -> None:
    """Start this Python again without the variables that `eb-testdeps triage` wants to try the tests without.

    The test command may set them itself, and Python, the loader and libraries read some before any test could run.
    """
    names = os.environ.pop('EB_TESTDEPS_UNSET').split()
    old_values = [os.environ.pop(name) for name in names if name in os.environ]
    if old_values:
        with open('/proc/self/cmdline', 'rb') as file:
            os.execv(sys.executable, file.read().split(b'\0')[:-1])


def _should_record() -> bool:
    """False without a plan, and in a process that a recorded pytest has started or is running in."""
    return 'EB_TESTDEPS_PLAN' in os.environ and 'EB_TESTDEPS_PARENT' not in os.environ


class _PatchOnImport:
    """A finder for `sys.meta_path` that patches unittest when something imports it, and then removes itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != 'unittest':
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, 'find_spec'):
                continue
            spec = finder.find_spec(name, path, target)
            if spec:
                self._patch_after_loading(spec)
                return spec
        return None

    def _patch_after_loading(self, spec: Any) -> None:
        if not hasattr(spec.loader, '__dict__'):
            return
        exec_module = spec.loader.exec_module

        def exec_and_patch(module: Any) -> None:
            del spec.loader.exec_module
            exec_module(module)
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            _patch_unittest(module)

        spec.loader.exec_module = exec_and_patch


def _patch_unittest(unittest: Any) -> None:
    # The classes may be absent, because a project may have a module of its own named unittest.
    for class_name, method_name in _ENTRY_METHODS:
        cls = getattr(unittest, class_name, None)
        if cls:
            setattr(cls, method_name, _wrap_entry_method(getattr(cls, method_name)))
    loader_class = getattr(unittest, 'TestLoader', None)
    if loader_class:
        loader_class.loadTestsFromName = _wrap_load_method(loader_class.loadTestsFromName)


def _wrap_entry_method(method: Any) -> Any:
    """Wrap one of `_ENTRY_METHODS`. The outermost call of such a method starts the recorder, and closes it."""
    import functools  # unittest has imported it by now

    @functools.wraps(method)
    def recorded(self: Any, *args: Any, **kwargs: Any) -> Any:
        global _active_recorder
        recorder = _active_recorder
        is_outermost = recorder is None
        if is_outermost:
            recorder = _start_recorder()
            _active_recorder = recorder
        if recorder is None:
            return method(self, *args, **kwargs)
        try:
            with recorder.around_call(self, [*args, *kwargs.values()]):
                return method(self, *args, **kwargs)
        finally:
            if is_outermost:
                _active_recorder = None
                recorder.close()

    return recorded


def _start_recorder() -> UnittestRecorder | None:
    """A new recorder; None for tests that pytest runs, or that another test has started."""
    if not _should_record():
        return None
    try:
        from .recorder import start_recording

        return start_recording()
    except Exception as error:
        del os.environ['EB_TESTDEPS_PLAN']  # otherwise each inner suite would try again
        sys.stderr.write(f'eb-testdeps cannot count these tests: {error!a}\n')
        return None


def _wrap_load_method(load: Any) -> Any:
    """Wrap `TestLoader.loadTestsFromName` so that it notes the modules that fail to load.

    A project's own runner may load its modules one by one, and silently skip those that lack a package.
    """
    import functools  # unittest has imported it by now

    @functools.wraps(load)
    def load_and_note_failures(loader: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        if _active_recorder is not None or not _should_record():
            return load(loader, name, *args, **kwargs)
        try:
            suite = load(loader, name, *args, **kwargs)
        except Exception:
            import traceback

            _note_load_failure(name, traceback.format_exc())
            raise
        for case in getattr(suite, '_tests', ()):
            if type(case).__name__ == '_FailedTest':
                _note_load_failure(name, str(case._exception))
                # If the runner does run this stand-in, the failure is recorded as its outcome.
                case.addCleanup(_load_failures.pop, name, None)
        return suite

    return load_and_note_failures


def _note_load_failure(module: str, traceback_text: str) -> None:
    import atexit

    atexit.unregister(_record_load_failures)  # so that it is registered only once
    atexit.register(_record_load_failures)
    _load_failures[module] = traceback_text


def _record_load_failures() -> None:
    """Give an outcome to each module that has failed to load, unless an exception has ended the script."""
    if not _load_failures or hasattr(sys, 'last_value'):
        return
    recorder = _start_recorder()
    if recorder:
        recorder.record_load_failures(_load_failures)
        recorder.close()


def _watch_if_test_script() -> None:
    script, *arguments = sys.argv
    # For -c and -m, `sys.argv` has only the option at this point, and not the code or the module's name.
    with open('/proc/self/cmdline', 'rb') as file:
        command_line = file.read().split(b'\0')[:-1]
    target = command_line[-len(arguments) - 1]

    code = target
    words = sys.argv
    if script in ('-c', '-m'):
        words = [script, os.fsdecode(target), *arguments]
    elif os.path.isfile(script):
        with open(script, 'rb') as file:
            code = file.read(_MAX_SCRIPT_BYTES)

    runs_unittest = _is_test_file_name(os.path.basename(script)) or any(sign in code for sign in _SIGNS_OF_UNITTEST)
    is_test_module = script == '-m' and _is_test_module_name(target)
    if runs_unittest or is_test_module or _SIGN_OF_PYTEST in code:
        from ..scripts import watch_script

        watch_script(words, runs_unittest=runs_unittest)


def _is_test_file_name(name: str) -> bool:
    return name.endswith('_test.py') or (name.startswith('test_') and name.endswith('.py'))


def _is_test_module_name(name: bytes) -> bool:
    words = name.replace(b'_', b'.').split(b'.')
    return not _TEST_MODULE_WORDS.isdisjoint(words)


_install()
