"""Our easyconfig parameters on EasyBuild's side: their declaration, and which values reach which extension."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from easybuild.framework.easyconfig import CUSTOM

from eb_testdeps.model.parameters import PARAMETERS

STOCK_PARAMETERS = ('runtest', 'pretestopts', 'testopts')
#: What ConfigureMake and its kin join into their test command, in that order.
PARTS_OF_MAKE_COMMAND = ('pretestopts', 'test_cmd', 'runtest', 'testopts')
#: Ids and reasons are no place for templates, and may well hold a %.
UNTEMPLATED = ('deselected_tests', 'isolated_tests', 'waived_requirements')


def with_our_options(extra_vars: dict[str, Any] | None) -> dict[str, Any]:
    """An easyblock's extra options, with ours added."""
    return {**{name: [None, text, CUSTOM] for name, text in PARAMETERS.items()}, **(extra_vars or {})}


def values_of(cfg: Any, own_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The values of the test parameters.

    An extension's `cfg` is a copy of its bundle's. `own_options` keeps the bundle's values of ours out.
    """
    ours = [name for name in PARAMETERS if own_options is None or name in own_options]
    with cfg.allow_unresolved_templates():
        return {name: cfg.get_ref(name) if name in UNTEMPLATED else cfg[name] for name in (*STOCK_PARAMETERS, *ours)}
