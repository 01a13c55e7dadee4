"""How many of the collection's recipes with a test step get their tests counted. This reads them, and builds none."""

import sys
from collections import defaultdict
from pathlib import Path

from eb_testdeps.audit.model import EasyconfigState
from eb_testdeps.check.supply.easyconfigs import supply_from_easyconfigs
from eb_testdeps.check.supply.stdlib import version_tuple
from eb_testdeps.eb import config
from eb_testdeps.eb.commands.audit_easyconfig import audit_file
from eb_testdeps.eb.easyconfig.lookups import QuickLookup
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.shell.reader import as_written

COLLECTION = Path(sys.prefix, 'easybuild/easyconfigs')
WITHOUT_TEST_STEP = (EasyconfigState.NOT_PYTHON, EasyconfigState.UNTESTED, EasyconfigState.UNREADABLE)
#: What an easyblock or a project's own script starts, for commands that do not show it. These are model-labelled.
RUNNERS = {
    **dict.fromkeys('ase numpy pybind11 PyTorch scikit-bio scipy'.split(), 'pytest'),
    **dict.fromkeys('Biopython chewBBACA humann llvmlite netcdf4 netcdf4-python pysr tables'.split(), 'unittest'),
}
#: From the best. A bundle has the best of its extensions.
KINDS = BY_COMMAND, BY_LABEL, TOO_OLD, OTHER = (
    'counted: the command names pytest or unittest',
    'counted: its easyblock or script is known to start one of them',
    'not counted: Python is older than 3.8, or pytest than 7',
    'not counted: another runner, or none',
)


def _runner(target):
    """The runner, and how that is known."""
    command = as_written(target.settings().shell_string or '')
    if command.calls or command.unittest_steps:
        return 'pytest' if command.calls else 'unittest', BY_COMMAND
    if target.name == 'sympy':  # before, its easyblock calls sympy's own runner
        return 'pytest' if version_tuple(target.version) >= (1, 13) else None, BY_LABEL
    return RUNNERS.get(target.name), BY_LABEL


def _kind(target, closure):
    runner, kind = _runner(target)
    if runner is None:
        return OTHER
    pytest = supply_from_easyconfigs(closure.recipes, target.promised).named('pytest')
    is_old_pytest = runner == 'pytest' and pytest and version_tuple(pytest.version or '7') < (7,)
    return TOO_OLD if is_old_pytest or version_tuple(closure.python or '3.8') < (3, 8) else kind


def counted(scratch, options):
    config.configure(reading_only=True)
    lookup, names = QuickLookup((str(COLLECTION),)), defaultdict(list)
    for path in map(str, COLLECTION.glob('*/*/*.eb')):
        if audit_file(path).state not in WITHOUT_TEST_STEP:
            easyconfig = Easyconfig.read(path)
            kinds = (_kind(target, easyconfig.closure(lookup)) for target in easyconfig.targets if target.is_tested())
            names[min(kinds, key=KINDS.index, default=OTHER)].append(easyconfig.name)
    print(f'{sum(map(len, names.values()))} recipes with a test step')
    for kind in KINDS:
        listed = '' if kind == BY_COMMAND else f' ({", ".join(sorted(set(names[kind])))})'
        print(f'  {len(names[kind])} {kind}{listed}')
