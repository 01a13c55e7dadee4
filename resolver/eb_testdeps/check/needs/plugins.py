"""The pytest plugins that a call's options and settings ask for.

No test imports a plugin, so only a table can tell which plugin adds an option, a setting, a fixture or a mark.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum

from packaging.requirements import InvalidRequirement, Requirement

from eb_testdeps.check.needs.model import Need
from eb_testdeps.check.needs.pytest_config import Config
from eb_testdeps.model.names import canonical
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.shell.syntax import UNKNOWN

#: pytest's own plugins, which -p takes besides the names of modules.
_BUILT_IN = frozenset(
    'assertion cacheprovider capture debugging doctest faulthandler fixtures helpconfig junitxml legacypath '
    'logging main mark monkeypatch pastebin pytester pytester_assertions python recwarn runner setuponly '
    'setupplan skipping stepwise subtests terminal terminalprogress threadexception tmpdir unittest '
    'unraisableexception warnings'.split()
)


class Feature(Enum):
    """A kind of thing that a plugin can add to pytest. The value is the word that messages use."""

    OPTION = 'option'
    SETTING = 'setting'
    FIXTURE = 'fixture'
    MARK = 'mark'


@dataclass(frozen=True)
class KnownPlugin:
    """A plugin, with a regular expression for the names of each kind of feature that it adds."""

    distribution: str
    #: A module that must import for the plugin to work.
    module: str
    options: str = ''
    settings: str = ''
    fixtures: str = ''
    marks: str = ''

    def adds(self, feature: Feature, name: str) -> bool:
        """Whether the plugin has an option, setting, fixture or mark of that name."""
        if not name:
            return False
        patterns = {
            Feature.OPTION: self.options,
            Feature.SETTING: self.settings,
            Feature.FIXTURE: self.fixtures,
            Feature.MARK: self.marks,
        }
        return bool(re.fullmatch(patterns[feature], name))


KNOWN_PLUGINS = (
    KnownPlugin('anyio', 'anyio', fixtures='anyio_backend(_name|_options)?', marks='anyio'),
    KnownPlugin('hypothesis', 'hypothesis', options='--hypothesis-.*'),
    KnownPlugin('nbmake', 'nbmake', options='--nbmake.*'),
    KnownPlugin('nbval', 'nbval', options='--nbval.*'),
    KnownPlugin('pyfakefs', 'pyfakefs', fixtures='fs(_class|_module|_session)?'),
    KnownPlugin('pytest-aiohttp', 'pytest_aiohttp', fixtures='aiohttp_(client|server|raw_server)'),
    KnownPlugin(
        'pytest-asyncio',
        'pytest_asyncio',
        options='--asyncio-mode',
        settings='asyncio_.*',
        fixtures='unused_(tcp|udp)_port(_factory)?',
        marks='asyncio',
    ),
    KnownPlugin(
        'pytest-benchmark', 'pytest_benchmark', options='--benchmark-.*', fixtures='benchmark', marks='benchmark'
    ),
    KnownPlugin('pytest-cov', 'pytest_cov', options='--cov(-.*)?|--no-cov', fixtures='no_cover', marks='no_cover'),
    KnownPlugin('pytest-datadir', 'pytest_datadir', fixtures='(shared_|original_)?datadir'),
    KnownPlugin('pytest-django', 'pytest_django', fixtures='django_\\w+|transactional_db', marks='django_db'),
    KnownPlugin('pytest-doctestplus', 'pytest_doctestplus', options='--doctest-(plus|rst)', settings='doctest_plus'),
    KnownPlugin('pytest-env', 'pytest_env', settings='env'),
    KnownPlugin('pytest-forked', 'pytest_forked', options='--forked', marks='forked'),
    KnownPlugin('pytest-html', 'pytest_html', options='--html|--self-contained-html'),
    KnownPlugin('pytest-httpserver', 'pytest_httpserver', fixtures='httpserver'),
    KnownPlugin('pytest-httpx', 'pytest_httpx', fixtures='httpx_mock'),
    KnownPlugin('pytest-instafail', 'pytest_instafail', options='--instafail'),
    KnownPlugin('pytest-mock', 'pytest_mock', fixtures='((class|module|package|session)_)?mocker'),
    KnownPlugin('pytest-mpi', 'pytest_mpi', options='--(with|only)-mpi', fixtures='mpi_(tmpdir|tmp_path|file_name)'),
    KnownPlugin('pytest-mpl', 'pytest_mpl', options='--mpl(-.*)?', marks='mpl_image_compare'),
    KnownPlugin('pytest-qt', 'pytestqt', fixtures='qtbot|qapp|qtlog'),
    KnownPlugin('pytest-random-order', 'random_order', options='--random-order.*'),
    KnownPlugin('pytest-randomly', 'pytest_randomly', options='--randomly-.*'),
    KnownPlugin(
        'pytest-regressions', 'pytest_regressions', fixtures='(data|dataframe|file|image|ndarrays|num)_regression'
    ),
    KnownPlugin(
        'pytest-remotedata',
        'pytest_remotedata',
        options='--remote-data.*',
        settings='remote_data_strict',
        marks='remote_data',
    ),
    KnownPlugin(
        'pytest-rerunfailures', 'pytest_rerunfailures', options='--reruns(-delay)?|--only-rerun', marks='flaky'
    ),
    KnownPlugin('pytest-shard', 'pytest_shard', options='--shard-id|--num-shards'),
    KnownPlugin('pytest-subtests', 'pytest_subtests', fixtures='subtests'),
    KnownPlugin(
        'pytest-timeout',
        'pytest_timeout',
        options='--timeout([-_]method)?',
        settings='timeout(_method)?',
        marks='timeout',
    ),
    KnownPlugin(
        'pytest-xdist',
        'xdist.workermanage',  # unlike xdist itself, this imports execnet
        options='-n|--numprocesses|--dist|--tx|--max-worker-restart|--maxprocesses',
        fixtures='worker_id|testrun_uid',
        marks='xdist_group',
    ),
    KnownPlugin('requests-mock', 'requests_mock', fixtures='requests_mock'),
)


def is_built_in(plugin: str) -> bool:
    """Whether a name is that of one of pytest's own plugins."""
    return plugin in _BUILT_IN


def plugins_loaded_by_name(arguments: Arguments) -> list[str]:
    """The modules that `-p` makes pytest import, as far as their names are known."""
    modules = []
    for name in dict.fromkeys(arguments.values('-p')):
        is_module = name.strip('.') != '' and not name.startswith('no:') and not is_built_in(name)
        if is_module and UNKNOWN not in name:
            modules.append(name)
    return modules


def plugin_needs(arguments: Arguments, config: Config, project_options: Collection[str] = ()) -> list[Need]:
    """The modules that pytest itself imports for a call's options and settings, apart from `-p`.

    `project_options` are the options and settings that the project's conftests define themselves.
    """
    return [
        *_needs_of_known_plugins(arguments, config, project_options),
        *_needs_of_required_plugins(config),
        *_needs_of_warning_filters(arguments, config),
    ]


def _needs_of_known_plugins(arguments: Arguments, config: Config, project_options: Collection[str]) -> Iterator[Need]:
    options = [option.name for option in arguments.options if option.name not in project_options]
    settings = [key for key in config.values if key not in project_options]
    # Unless it is strict, pytest only warns of a setting that it does not know.
    is_strict = arguments.has('--strict-config') or config.flag('strict_config') or config.flag('strict')
    for plugin in KNOWN_PLUGINS:
        plugin_options = [name for name in options if plugin.adds(Feature.OPTION, name)]
        plugin_settings = [name for name in settings if plugin.adds(Feature.SETTING, name)]
        if plugin_options:
            yield _need(
                plugin.module,
                cause=f"pytest's option {plugin_options[0]}",
                required=True,
                distribution=plugin.distribution,
                symptom=rf'unrecognized arguments:.* (?:{plugin.options})(?![a-z-])',
            )
        elif plugin_settings:
            yield _need(
                plugin.module,
                cause=f"pytest's setting {plugin_settings[0]}",
                required=is_strict,
                distribution=plugin.distribution,
                symptom=f'Unknown config option: (?:{plugin.settings})',
            )


def _needs_of_required_plugins(config: Config) -> Iterator[Need]:
    for text in config.words('required_plugins'):
        try:
            distribution = canonical(Requirement(text).name)
        except InvalidRequirement:
            continue
        yield _need(
            _module_of(distribution),
            cause="pytest's setting required_plugins",
            required=True,
            distribution=distribution,
            symptom=f'Missing required plugins: .*{re.escape(text)}',
        )


def _needs_of_warning_filters(arguments: Arguments, config: Config) -> Iterator[Need]:
    """pytest imports the module of a filter's category, as in `ignore::numpy.VisibleDeprecationWarning`."""
    for warning_filter in config.lines('filterwarnings') + arguments.values('-W'):
        fields = warning_filter.split(':')  # action:message:category:module:line
        if len(fields) < 3:
            continue
        category = fields[2].strip()
        if re.fullmatch(r'\w+(\.\w+)+', category):
            module = category.rpartition('.')[0]
            # pytest 9 only warns when it cannot import a category.
            yield _need(module, cause=f'the warning filter for {category}', required=False)


def _module_of(distribution: str) -> str:
    for plugin in KNOWN_PLUGINS:
        if plugin.distribution == distribution:
            return plugin.module
    return distribution.replace('-', '_')


def _need(module: str, cause: str, required: bool, distribution: str | None = None, symptom: str | None = None) -> Need:
    """The need for a module that pytest imports because of `cause`, an option or a setting."""
    name = module.partition('.')[0]
    return Need(name, required, first=cause, modules=(module,), distribution=distribution, symptom=symptom)
