"""The pytest plugins that a call's options and settings demand.

What the common pytest plugins add to pytest. Nothing imports a plugin, so only a table can tell.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from packaging.requirements import InvalidRequirement, Requirement

from eb_testdeps.check.needs.pytest_config import Config
from eb_testdeps.model.names import canonical
from eb_testdeps.shell.pytest_args import Arguments


class Feature(Enum):
    """A kind of thing that a plugin can add, by the word that our messages use."""

    OPTION = 'option'
    SETTING = 'setting'
    FIXTURE = 'fixture'
    MARK = 'mark'


@dataclass(frozen=True)
class KnownPlugin:
    """A plugin, with a regular expression for the names of each kind that it adds."""

    distribution: str
    #: A module that must import.
    module: str
    options: str = ''
    settings: str = ''
    fixtures: str = ''
    marks: str = ''

    def adds(self, feature: Feature, name: str) -> bool:
        """Whether it has an option, setting, fixture or mark of that name."""
        patterns = {
            Feature.OPTION: self.options,
            Feature.SETTING: self.settings,
            Feature.FIXTURE: self.fixtures,
            Feature.MARK: self.marks,
        }
        return bool(name and re.fullmatch(patterns[feature], name))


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
    KnownPlugin('pytest-benchmark', 'pytest_benchmark', '--benchmark-.*', fixtures='benchmark', marks='benchmark'),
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
    KnownPlugin('pytest-rerunfailures', 'pytest_rerunfailures', '--reruns(-delay)?|--only-rerun', marks='flaky'),
    KnownPlugin('pytest-shard', 'pytest_shard', options='--shard-id|--num-shards'),
    KnownPlugin('pytest-subtests', 'pytest_subtests', fixtures='subtests'),
    KnownPlugin('pytest-timeout', 'pytest_timeout', '--timeout([-_]method)?', 'timeout(_method)?', marks='timeout'),
    KnownPlugin(
        'pytest-xdist',
        'xdist.workermanage',  # unlike xdist itself, this imports execnet
        options='-n|--numprocesses|--dist|--tx|--max-worker-restart|--maxprocesses',
        fixtures='worker_id|testrun_uid',
        marks='xdist_group',
    ),
    KnownPlugin('requests-mock', 'requests_mock', fixtures='requests_mock'),
)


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
