"""EasyBuild support for bundles of Python packages with checked and counted tests, implemented as an easyblock."""

from __future__ import annotations

from typing import Any

# These two come through pytestpackage, which finds our library and reports a broken installation of it.
from easybuild.easyblocks.generic.pytestpackage import check_early, with_our_options
from easybuild.easyblocks.generic.pythonbundle import PythonBundle


class PytestBundle(PythonBundle):
    """A PythonBundle that checks its tests' requirements before it builds anything, with PytestPackage extensions."""

    @staticmethod
    def extra_options(extra_vars: dict[str, Any] | None = None) -> Any:
        """Easyconfig parameters for the tests of the extension that has the bundle's name."""
        return PythonBundle.extra_options(with_our_options(extra_vars))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Make PytestPackage the default class of the extensions."""
        super().__init__(*args, **kwargs)
        self.cfg['exts_defaultclass'] = 'PytestPackage'

    def prepare_step(self, *args: Any, **kwargs: Any) -> None:
        """Check the tests' requirements before any component is built."""
        super().prepare_step(*args, **kwargs)
        check_early(self)
