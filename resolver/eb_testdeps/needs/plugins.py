"""The pytest plugins that a call's options and settings demand."""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

from eb_testdeps.model.names import canonical
from eb_testdeps.needs.known_plugins import KNOWN_PLUGINS, Feature
from eb_testdeps.needs.pytest_config import Config
from eb_testdeps.shell.pytest_args import Arguments

#: What -p takes besides a module: pytest's own plugins.
_BUILT_IN = frozenset(
    'assertion cacheprovider capture debugging doctest faulthandler fixtures helpconfig junitxml legacypath '
    'logging main mark monkeypatch pastebin pytester pytester_assertions python recwarn runner setuponly '
    'setupplan skipping stepwise subtests terminal terminalprogress threadexception tmpdir unittest '
    'unraisableexception warnings'.split()
)


@dataclass(frozen=True)
class Demand:
    """A module that pytest itself will import."""

    module: str
    distribution: str | None
    #: The option or setting that asks for it.
    cause: str
    #: Whether pytest refuses to start without it.
    required: bool = True
    #: A pattern for what pytest then says.
    symptom: str | None = None


def is_built_in(plugin: str) -> bool:
    """Whether a name is that of one of pytest's own plugins."""
    return plugin in _BUILT_IN


def demands(arguments: Arguments, config: Config, own_options: frozenset[str] = frozenset()) -> list[Demand]:
    """What a call's options and settings ask for.

    `own_options` are the options and settings that the project's conftests define themselves.
    """
    found = []
    strict = arguments.has('--strict-config') or config.flag('strict_config') or config.flag('strict')
    for plugin in KNOWN_PLUGINS:
        used = [name for name, _ in arguments.options if plugin.adds(Feature.OPTION, name) and name not in own_options]
        keys = [key for key in config.values if plugin.adds(Feature.SETTING, key) and key not in own_options]
        if used:
            refusal = rf'unrecognized arguments:.* (?:{plugin.options})(?![a-z-])'
            found.append(Demand(plugin.module, plugin.distribution, f"pytest's option {used[0]}", symptom=refusal))
        elif keys:
            refusal = f'Unknown config option: (?:{plugin.settings})'
            found.append(Demand(plugin.module, plugin.distribution, f"pytest's setting {keys[0]}", strict, refusal))
    for text in config.words('required_plugins'):
        try:
            name = canonical(Requirement(text).name)
        except InvalidRequirement:
            continue
        module = next((known.module for known in KNOWN_PLUGINS if known.distribution == name), name.replace('-', '_'))
        refusal = f'Missing required plugins: .*{re.escape(text)}'
        found.append(Demand(module, name, "pytest's setting required_plugins", symptom=refusal))
    for text in (*config.lines('filterwarnings'), *arguments.values('-W')):
        category = [*text.split(':'), '', ''][2].strip()
        if re.fullmatch(r'\w+(\.\w+)+', category):  # pytest 9 only warns when it cannot import a category
            found.append(Demand(category.rpartition('.')[0], None, f'the warning filter for {category}', False))
    return found
