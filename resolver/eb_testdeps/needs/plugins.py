"""The pytest plugins that options and settings demand. Nothing imports them, so only a table can tell."""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

from eb_testdeps.names import canonical
from eb_testdeps.needs.pytest_config import Config
from eb_testdeps.shell.pytest_args import Arguments

#: Distribution: (a module that must import, its options, its settings).
_PLUGINS = {
    'hypothesis': ('hypothesis', '--hypothesis-.*', ''),
    'nbmake': ('nbmake', '--nbmake.*', ''),
    'nbval': ('nbval', '--nbval.*', ''),
    'pytest-asyncio': ('pytest_asyncio', '--asyncio-mode', 'asyncio_.*'),
    'pytest-benchmark': ('pytest_benchmark', '--benchmark-.*', ''),
    'pytest-cov': ('pytest_cov', '--cov(-.*)?|--no-cov', ''),
    'pytest-doctestplus': ('pytest_doctestplus', '--doctest-(plus|rst)', 'doctest_plus'),
    'pytest-env': ('pytest_env', '', 'env'),
    'pytest-forked': ('pytest_forked', '--forked', ''),
    'pytest-html': ('pytest_html', '--html|--self-contained-html', ''),
    'pytest-instafail': ('pytest_instafail', '--instafail', ''),
    'pytest-mpi': ('pytest_mpi', '--(with|only)-mpi', ''),
    'pytest-mpl': ('pytest_mpl', '--mpl(-.*)?', ''),
    'pytest-random-order': ('random_order', '--random-order.*', ''),
    'pytest-randomly': ('pytest_randomly', '--randomly-.*', ''),
    'pytest-remotedata': ('pytest_remotedata', '--remote-data.*', 'remote_data_strict'),
    'pytest-rerunfailures': ('pytest_rerunfailures', '--reruns(-delay)?|--only-rerun', ''),
    'pytest-shard': ('pytest_shard', '--shard-id|--num-shards', ''),
    'pytest-timeout': ('pytest_timeout', '--timeout([-_]method)?', 'timeout(_method)?'),
    # Unlike xdist itself, this module imports execnet.
    'pytest-xdist': ('xdist.workermanage', '-n|--numprocesses|--dist|--tx|--max-worker-restart|--maxprocesses', ''),
}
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
    for distribution, (module, options, settings) in _PLUGINS.items():
        used = [name for name, _ in arguments.options if re.fullmatch(options, name) and name not in own_options]
        keys = [key for key in config.values if re.fullmatch(settings, key) and key not in own_options]
        if used:
            refusal = rf'unrecognized arguments:.* (?:{options})(?![a-z-])'
            found.append(Demand(module, distribution, f"pytest's option {used[0]}", symptom=refusal))
        elif keys:
            refusal = f'Unknown config option: (?:{settings})'
            found.append(Demand(module, distribution, f"pytest's setting {keys[0]}", strict, refusal))
    for text in config.words('required_plugins'):
        try:
            name = canonical(Requirement(text).name)
        except InvalidRequirement:
            continue
        module = _PLUGINS[name][0] if name in _PLUGINS else name.replace('-', '_')
        refusal = f'Missing required plugins: .*{re.escape(text)}'
        found.append(Demand(module, name, "pytest's setting required_plugins", symptom=refusal))
    for text in (*config.lines('filterwarnings'), *arguments.values('-W')):
        category = [*text.split(':'), '', ''][2].strip()
        if re.fullmatch(r'\w+(\.\w+)+', category):  # pytest 9 only warns when it cannot import a category
            found.append(Demand(category.rpartition('.')[0], None, f'the warning filter for {category}', False))
    return found
