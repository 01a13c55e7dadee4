"""Find the fix for an error message that names what is missing: a module, or a feature of a pytest plugin."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue, Fix
from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.check.needs.plugins import KNOWN_PLUGINS, Feature
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical

#: pytest's messages for a fixture, a setting or a mark that it does not know.
_UNKNOWN_FEATURE = {
    Feature.FIXTURE: re.compile(r"fixture '(\w+)' not found"),
    Feature.SETTING: re.compile(r'Unknown config option: (\S+)'),
    Feature.MARK: re.compile(r"'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"),
}
_UNKNOWN_ARGUMENTS = re.compile(r'unrecognized arguments:(.*)')
_OPTION = re.compile(r'(?<=\s)(--[\w-]+|-[A-Za-z])')

_ASYNC_UNSUPPORTED = 'async def functions are not natively supported'
#: The plugins that run async tests. The first is assumed if the project declares none.
_ASYNC_PLUGINS = ('pytest-asyncio', 'pytest-trio', 'pytest-tornasync', 'pytest-twisted', 'anyio')


@dataclass(frozen=True)
class ErrorFixes:
    """Suggests fixes for the errors of one project's tests. For errors from a log, only `catalogue` is known."""

    catalogue: Catalogue
    supply: Supply | None = None
    declared: Sequence[DeclaredRequirement] = ()

    def for_error(self, error: str) -> str | None:
        """The fix for an error message; None if the message does not say what is missing."""
        module = missing_module(error)
        if module:
            distribution = self.catalogue.distribution_of(module) or module
            return self.fix_for_package(distribution, module).text

        unknown_features = unknown_to_pytest(error)
        for feature, name in unknown_features:
            for plugin in KNOWN_PLUGINS:
                if plugin.adds(feature, name):
                    return self._fix_for_plugin(plugin.distribution, f'the {feature.value} {name}')
        for feature, name in unknown_features:
            guess = self._guess_plugin(name)
            if guess:
                return self._fix_for_plugin(guess, f'the {feature.value} {name}', is_known_plugin=False)

        if _ASYNC_UNSUPPORTED in error:
            return self._fix_for_plugin(self._async_plugins()[0], 'the running of async tests')
        return None

    def absent_plugin(self, error: str) -> str | None:
        """The plugin whose absence explains an error message. A plugin that the project declares is preferred."""
        unknown_features = unknown_to_pytest(error)
        candidates = []
        for plugin in KNOWN_PLUGINS:
            if any(plugin.adds(feature, name) for feature, name in unknown_features):
                candidates.append(plugin.distribution)
        if _ASYNC_UNSUPPORTED in error:
            candidates += self._async_plugins()

        absent = [name for name in candidates if self._installed(name) is None]
        return max(absent, key=self._is_declared, default=None)

    def fix_for_package(self, distribution: str, module: str | None = None) -> Fix:
        """The fix that adds a package, in the version range that the project declares for it."""
        declaration = self._declaration_of(distribution)
        if declaration is None:
            return self.catalogue.fix(distribution, module, SpecifierSet())
        return self.catalogue.fix(distribution, module, declaration.requirement.specifier)

    def _fix_for_plugin(self, distribution: str, feature: str, is_known_plugin: bool = True) -> str:
        installed = self._installed(distribution)
        if installed:
            causes = 'it is too old or too new, or -p no: or PYTEST_DISABLE_PLUGIN_AUTOLOAD turns it off'
            advice = f'{installed} is there, so see whether {causes}'
        else:
            advice = self.fix_for_package(distribution).text or ''

        # A project may have its own fixture of any name, so this is a guess unless the project declares the plugin.
        if is_known_plugin and self._is_declared(distribution):
            return f'{feature} comes from {distribution}: {advice}'
        return f'{feature} may come from {distribution}: {advice} (a guess)'

    def _guess_plugin(self, feature_name: str) -> str | None:
        """Guess a plugin from the name of its feature, such as pytest-httpbin from the fixture `httpbin_secure`."""
        words = canonical(feature_name).strip('-').split('-')
        for length in range(len(words), 0, -1):
            plugin = '-'.join(['pytest', *words[:length]])
            if self._is_declared(plugin) or self.catalogue.modules_of(plugin):
                return plugin
        return None

    def _async_plugins(self) -> list[str]:
        """The plugins for async tests that the project declares, or else the default one."""
        declared = [name for name in _ASYNC_PLUGINS if self._is_declared(name)]
        return declared or [_ASYNC_PLUGINS[0]]

    def _installed(self, distribution: str) -> Package | None:
        if self.supply is None:
            return None
        return self.supply.named(distribution)

    def _declaration_of(self, distribution: str) -> DeclaredRequirement | None:
        for declaration in self.declared:
            if canonical(declaration.requirement.name) == canonical(distribution):
                return declaration
        return None

    def _is_declared(self, distribution: str) -> bool:
        return self._declaration_of(distribution) is not None


def unknown_to_pytest(error: str) -> list[tuple[Feature, str]]:
    """The kind and name of each option, setting, fixture or mark that an error message says pytest does not know."""
    match = _UNKNOWN_ARGUMENTS.search(error)
    if match:
        return [(Feature.OPTION, option) for option in _OPTION.findall(match[1])]

    unknown = []
    for feature, pattern in _UNKNOWN_FEATURE.items():
        match = pattern.search(error)
        if match:
            name = ''.join(match.groups(default=''))  # only one group matches
            unknown.append((feature, name))
    return unknown
