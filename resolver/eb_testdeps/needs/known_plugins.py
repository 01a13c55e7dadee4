"""What the common pytest plugins add to pytest. Nothing imports a plugin, so only a table can tell."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum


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
