"""The cause in what a pytest has printed when it could not start."""

from __future__ import annotations

import re

from eb_testdeps.words import uncoloured

_CAUSE = re.compile(
    r'^(?:\S+: error: (.+)|ERROR: (?!usage)(.+)|(?:E +)?((?:\w+\.)*\w*(?:Error|Exception|Warning)\b.*))', re.M
)
_LOADS_PLUGINS = re.compile(r'in (load_setuptools_entrypoints|consider_pluginarg|import_plugin)$', re.M)


def cause_in(output: str) -> str | None:
    """The last line that states an error, or None."""
    causes = _CAUSE.findall(uncoloured(output))
    return ''.join(causes[-1]).strip() if causes else None


def plugin_error_in(output: str) -> str | None:
    """The error of a plugin that pytest could not load, or None."""
    loading = _LOADS_PLUGINS.search(uncoloured(output))
    return cause_in(loading.string[loading.end() :]) if loading else None
