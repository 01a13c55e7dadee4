"""Give our test steps to the stock easyblocks of a build. No hook can replace a step, so this wraps their methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from eb_testdeps.eb.build.base_step import current_mode
from eb_testdeps.eb.build.own_step import OwnStep
from eb_testdeps.eb.build.parts import components_of
from eb_testdeps.eb.build.step import TestStep
from eb_testdeps.eb.easyconfig.easyblocks import inherits, kind_of_test_step
from eb_testdeps.eb.easyconfig.parameters import PARTS_OF_MAKE_COMMAND
from eb_testdeps.model.settings import GENERIC, OFF, OURS
from eb_testdeps.shell.mentions import has_pytest, has_unittest

#: The easyblocks that have been dealt with. EasyBuild calls the hooks again for each component and each iteration.
_seen_easyblocks: WeakSet[Any] = WeakSet()


def wrap_test_steps(master: Any) -> None:
    """Wrap the test steps of a build's master and components now, and those of its extensions once they exist."""
    if current_mode() == OFF or master.dry_run or master in _seen_easyblocks:
        return
    _seen_easyblocks.add(master)
    _wrap_test_step(master, install_records_after='post_processing_step')
    for component in components_of(master):
        _seen_easyblocks.add(component)
        _wrap_test_step(component, install_records_after='install_step', bundle=master)

    # A `pre_single_extension_hook` would not do, because a site's hook of that name would silently replace ours.
    stock_install_all_extensions = master.install_all_extensions

    def install_all_extensions(*args: Any, **kwargs: Any) -> Any:
        for ext in master.ext_instances:
            _wrap_test_step(ext, install_records_after='post_install_extension')
        return stock_install_all_extensions(*args, **kwargs)

    master.install_all_extensions = install_all_extensions


def wrap_late_test_step(master: Any) -> None:
    """Look at the master again right before its tests. A site's hook may only now have given it a pytest command."""
    if master in _seen_easyblocks:
        _wrap_test_step(master, install_records_after='post_processing_step')


def _wrap_test_step(easyblock: Any, install_records_after: str, bundle: Any = None) -> None:
    """Give one easyblock our test step, if it may run Python tests. `install_records_after` names a method of it."""
    kind = kind_of_test_step(type(easyblock))
    if kind == OURS or hasattr(easyblock, 'testdeps') or not _may_run_python_tests(easyblock):
        return
    step = TestStep(easyblock, bundle) if kind == GENERIC else OwnStep(easyblock, bundle)
    easyblock.testdeps = step
    stock_test_step = easyblock.test_step

    @functools.wraps(stock_test_step)
    def test_step(*args: Any, **kwargs: Any) -> Any:
        return step.run(functools.partial(stock_test_step, *args, **kwargs))

    easyblock.test_step = test_step
    _call_after_method(easyblock, install_records_after, step.install_records)


def _may_run_python_tests(easyblock: Any) -> bool:
    if inherits(type(easyblock), 'PythonPackage'):
        return True
    if inherits(type(easyblock), 'Bundle') or not hasattr(easyblock, 'test_step'):
        return False
    # Software that is built with make or CMake may be tested with pytest all the same.
    values = [easyblock.cfg.get_ref(name) for name in PARTS_OF_MAKE_COMMAND if name in easyblock.cfg]
    command = ' '.join(value for value in values if isinstance(value, str))
    return has_pytest(command) or has_unittest(command)


def _call_after_method(easyblock: Any, method_name: str, callback: Callable[[], None]) -> None:
    stock_method = getattr(easyblock, method_name)

    @functools.wraps(stock_method)
    def method(*args: Any, **kwargs: Any) -> Any:
        result = stock_method(*args, **kwargs)
        callback()
        return result

    setattr(easyblock, method_name, method)
