"""The fix for an error of the tests that itself says what is missing: a module, or something of a plugin's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue, Fix
from eb_testdeps.check.needs.model import Declared
from eb_testdeps.check.needs.plugins import KNOWN_PLUGINS, Feature
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.model.hints import missing_module
from eb_testdeps.model.names import canonical

#: How pytest says that it does not know something.
_REFUSALS = {
    Feature.FIXTURE: re.compile(r"fixture '(\w+)' not found"),
    Feature.SETTING: re.compile(r'Unknown config option: (\S+)'),
    Feature.MARK: re.compile(r"'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"),
}
_REFUSED_ARGUMENTS = re.compile(r'unrecognized arguments:(.*)')
_ASYNC_TEST = 'async def functions are not natively supported'
_ASYNC_RUNNERS = ('pytest-asyncio', 'pytest-trio', 'pytest-tornasync', 'pytest-twisted', 'anyio')
_OPTION = re.compile(r'(?<=\s)(--[\w-]+|-[A-Za-z])')


@dataclass(frozen=True)
class ErrorFixes:
    """What a fix depends on. For a log, only the easyconfigs are known."""

    catalogue: Catalogue
    supply: Supply | None = None
    declared: Sequence[Declared] = ()

    def for_error(self, error: str) -> str | None:
        """The fix for an error with this message; None if the message does not tell."""
        if module := missing_module(error):
            return self.fix_for_package(self.catalogue.distribution_of(module) or module, module).text
        unknown = unknown_to_pytest(error)
        for feature, name in unknown:
            for plugin in KNOWN_PLUGINS:
                if plugin.adds(feature, name):
                    return self._for_plugin(plugin.distribution, f'the {feature.value} {name}')
        for feature, name in unknown:
            if guess := self._plugin_called_like(name):
                return self._for_plugin(guess, f'the {feature.value} {name}', is_known=False)
        if _ASYNC_TEST in error:
            runner = next((name for name in _ASYNC_RUNNERS if self._is_declared(name)), _ASYNC_RUNNERS[0])
            return self._for_plugin(runner, 'the running of async tests')
        return None

    def absent_plugin(self, error: str) -> str | None:
        """The plugin that an error is for want of, if it is not installed. One that is declared comes first."""
        unknown = unknown_to_pytest(error)
        names = [plugin.distribution for plugin in KNOWN_PLUGINS if any(plugin.adds(*each) for each in unknown)]
        if _ASYNC_TEST in error:
            names += list(filter(self._is_declared, _ASYNC_RUNNERS)) or _ASYNC_RUNNERS[:1]
        absent = (name for name in names if not self._installed(name))
        return max(absent, key=self._is_declared, default=None)

    def _installed(self, distribution: str) -> Package | None:
        return self.supply.named(distribution) if self.supply else None

    def _is_declared(self, distribution: str) -> bool:
        return any(canonical(entry.requirement.name) == distribution for entry in self.declared)

    def fix_for_package(self, distribution: str, module: str | None = None) -> Fix:
        """How to get it, in the range that the project declares."""
        ranges = (d.requirement for d in self.declared if canonical(d.requirement.name) == canonical(distribution))
        specifier = next((requirement.specifier for requirement in ranges), SpecifierSet())
        return self.catalogue.fix(distribution, module, specifier)

    def _for_plugin(self, distribution: str, what: str, is_known: bool = True) -> str:
        """A project may have its own fixture of any name, so this is a guess unless it declares the plugin."""
        if installed := self._installed(distribution):
            causes = 'it is too old or too new, or -p no: or PYTEST_DISABLE_PLUGIN_AUTOLOAD turns it off'
            remedy = f'{installed} is there, so see whether {causes}'
        else:
            remedy = self.fix_for_package(distribution).text
        if is_known and self._is_declared(distribution):
            return f'{what} comes from {distribution}: {remedy}'
        return f'{what} may come from {distribution}: {remedy} (a guess)'

    def _plugin_called_like(self, name: str) -> str | None:
        """Plugins tend to name things after themselves, as pytest-httpbin does `httpbin_secure`."""
        words = canonical(name).strip('-').split('-')
        for length in range(len(words), 0, -1):
            plugin = '-'.join(['pytest', *words[:length]])
            if self._is_declared(plugin) or self.catalogue.modules_of(plugin):
                return plugin
        return None


def unknown_to_pytest(error: str) -> list[tuple[Feature, str]]:
    """The options, or the setting, fixture or mark, that an error says pytest does not know."""
    if match := _REFUSED_ARGUMENTS.search(error):
        return [(Feature.OPTION, option) for option in _OPTION.findall(match[1])]
    matches = {feature: refusal.search(error) for feature, refusal in _REFUSALS.items()}
    return [(feature, ''.join(match.groups(''))) for feature, match in matches.items() if match]
