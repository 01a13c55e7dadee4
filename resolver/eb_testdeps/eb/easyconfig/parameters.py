"""Declare the test parameters to EasyBuild, and get their values from an `EasyConfig`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from easybuild.framework.easyconfig import CUSTOM

from eb_testdeps.model.parameters import PARAMETERS

#: EasyBuild's own parameters for the test step.
STOCK_PARAMETERS = ('runtest', 'pretestopts', 'testopts')
#: The parameters that ConfigureMake and similar easyblocks join into their test command, in that order.
PARTS_OF_MAKE_COMMAND = ('pretestopts', 'test_cmd', 'runtest', 'testopts')
#: Templates are not resolved in these parameters, because test ids and reasons may well contain a %.
UNTEMPLATED = ('deselected_tests', 'isolated_tests', 'waived_requirements')


def with_our_options(extra_vars: dict[str, Any] | None) -> dict[str, Any]:
    """An easyblock's `extra_options`, with our parameters added."""
    options = {name: [None, help_text, CUSTOM] for name, help_text in PARAMETERS.items()}
    options.update(extra_vars or {})
    return options


def read_test_parameters(cfg: Any, own_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The values of the test parameters in an easyblock's `cfg`.

    An extension's `cfg` is a copy of its bundle's, with the bundle's values. Pass the extension's options as
    `own_options` to get only those of our parameters that the extension sets itself.
    """
    names = list(STOCK_PARAMETERS)
    for name in PARAMETERS:
        if own_options is None or name in own_options:
            names.append(name)

    values = {}
    with cfg.allow_unresolved_templates():
        for name in names:
            if name in UNTEMPLATED:
                values[name] = cfg.get_ref(name)
            else:
                values[name] = cfg[name]
    return values
