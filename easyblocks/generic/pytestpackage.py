"""EasyBuild support for Python packages with checked and counted tests, implemented as an easyblock."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.tools.build_log import EasyBuildError

# Under --include-easyblocks this file is a link into a checkout. It must then use the library of that checkout.
_CHECKOUT_LIBRARY = os.path.normpath(os.path.join(os.path.realpath(__file__), '..', '..', '..', 'resolver'))
if os.path.isdir(os.path.join(_CHECKOUT_LIBRARY, 'eb_testdeps')) and _CHECKOUT_LIBRARY not in sys.path:
    sys.path.insert(0, _CHECKOUT_LIBRARY)

try:
    from eb_testdeps import Profile, gpu_platform
    from eb_testdeps.eb.for_easyblocks import TestStep, check_early, current_mode, with_our_options
except Exception as error:
    # After an ImportError, EasyBuild silently falls back to PythonPackage. That is right only in mode `off`.
    if os.environ.get('EB_TESTDEPS_MODE') == 'off':
        raise ImportError(error) from error
    raise EasyBuildError(
        'easybuild-testdeps is broken in %s: %r\n  fix: reinstall it there, or set EB_TESTDEPS_MODE=off',
        sys.executable,
        error,
    ) from error


class PytestPackage(PythonPackage):
    """Builds and installs a Python package; checks what its tests need, runs them, and accounts for each one."""

    @staticmethod
    def extra_options(extra_vars: dict[str, Any] | None = None) -> Any:
        """Easyconfig parameters for running a pytest suite."""
        return PythonPackage.extra_options(with_our_options(extra_vars))

    @staticmethod
    def test_profile(env: Mapping[str, str], packages: Sequence[str]) -> Profile:
        """Describe what is special about this software's tests. An easyblock for one package may override this.

        `env` has the dependencies loaded, and `packages` are the names of the packages that are built with it.
        """
        return Profile(gpu_platform(env))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Initialize the test step."""
        super().__init__(*args, **kwargs)
        self.testdeps = TestStep(self)

    def prepare_step(self, *args: Any, **kwargs: Any) -> None:
        """Check the tests' requirements as soon as the dependencies are loaded."""
        super().prepare_step(*args, **kwargs)
        check_early(self)

    def test_step(self, return_output_ec: bool = False) -> Any:
        """Check the tests' requirements, run the tests, and report."""
        # A subclass that passes `return_output_ec` judges the tests' output itself.
        if current_mode() == 'off' or return_output_ec or self.cfg.get('dummy_package'):
            return super().test_step(return_output_ec=return_output_ec)
        return self.testdeps.run(stock_step=super().test_step)

    def post_install_extension(self) -> None:
        """Put the record of an extension's tests into the installation."""
        super().post_install_extension()
        self.testdeps.install_records()

    def post_processing_step(self) -> Any:
        """Put the record of the tests into the installation."""
        self.testdeps.install_records()
        return super().post_processing_step()
