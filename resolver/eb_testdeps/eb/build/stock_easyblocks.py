"""Give the stock easyblocks of a build our test steps. No hook can take a step's place, so this wraps their methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from eb_testdeps.eb.easyconfig.easyblocks import inherits, step_of
from eb_testdeps.eb.build.own_step import OwnStep
from eb_testdeps.eb.easyconfig.parameters import PARTS_OF_MAKE_COMMAND
from eb_testdeps.eb.build.base_step import mode
from eb_testdeps.eb.build.step import TestStep
from eb_testdeps.model.settings import GENERIC, OFF, OURS
from eb_testdeps.shell.mentions import has_pytest, has_unittest

#: Hooks fire for each component and each iteration, too.
_seen: WeakSet[Any] = WeakSet()


def adopt_build(owner: Any) -> None:
    """Take care of the tests of a whole build's easyblock, of its components, and of its extensions."""
    if mode() == OFF or owner.dry_run or owner in _seen:
        return
    _seen.add(owner)
    _adopt(owner, installed_by='post_processing_step')
    for _, component in getattr(owner, 'comp_instances', ()):
        _seen.add(component)
        _adopt(component, installed_by='install_step', bundle=owner)
    install_extensions = owner.install_all_extensions

    def adopt_and_install(*args: Any, **kwargs: Any) -> Any:
        """`pre_single_extension_hook` would not do: a site's own takes the place of ours without a word."""
        for extension in owner.ext_instances:
            _adopt(extension, installed_by='post_install_extension')
        return install_extensions(*args, **kwargs)

    owner.install_all_extensions = adopt_and_install


def adopt_late(owner: Any) -> None:
    """Right before the test step, since a site's hook may only now have given the software a pytest command."""
    if owner in _seen:
        _adopt(owner, installed_by='post_processing_step')


def _adopt(block: Any, installed_by: str, bundle: Any = None) -> None:
    """`installed_by` is the method after which its records go into the installation."""
    kind = step_of(type(block))
    if kind == OURS or hasattr(block, 'testdeps') or not _may_run_python_tests(block):
        return
    step = block.testdeps = (TestStep if kind == GENERIC else OwnStep)(block, bundle)
    stock_step = block.test_step

    @functools.wraps(stock_step)
    def test_step(*args: Any, **kwargs: Any) -> Any:
        return step.run(functools.partial(stock_step, *args, **kwargs))

    block.test_step = test_step
    setattr(block, installed_by, _followed_by(getattr(block, installed_by), step.install_records))


def _may_run_python_tests(block: Any) -> bool:
    """Software that is built with make or CMake may be tested with pytest all the same."""
    if inherits(type(block), 'PythonPackage'):
        return True
    if inherits(type(block), 'Bundle') or not hasattr(block, 'test_step'):
        return False
    values = (block.cfg.get_ref(key) for key in PARTS_OF_MAKE_COMMAND if key in block.cfg)
    text = ' '.join(value for value in values if isinstance(value, str))
    return has_pytest(text) or has_unittest(text)


def _followed_by(method: Callable[..., Any], then: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def both(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        then()
        return result

    return both
