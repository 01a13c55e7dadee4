"""Timing a command, and printing it beside its peer."""

import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.check.needs.archive import unpack

ROOT = Path(__file__).resolve().parent.parent
WORK = Path(os.environ.get('WORK', ROOT / '.work'))
OURS = [sys.executable, '-m', 'eb_testdeps']
UPSTREAM = Path(sys.prefix, 'easybuild/easyconfigs')
#: The tests of optax that take about five minutes on one core.
FIVE_MINUTES = [f'optax/{name}' for name in ('losses', 'microbatching', 'projections', 'schedules', 'tree_utils')]


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    #: The peak of the largest process.
    megabytes: float = 0


def start(argv, env=None, **options):
    variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items()}
    variables.pop('PYTHONDONTWRITEBYTECODE', None)
    options = {'stdout': subprocess.DEVNULL, 'stderr': subprocess.DEVNULL, **options}
    return subprocess.Popen(list(map(str, argv)), env=variables, **options)


def timed(argv, statuses=(0, 1), **options):
    began = time.perf_counter()
    process = start(argv, **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        sys.exit(f'exit status {process.returncode} from: {shlex.join(map(str, argv))}')
    return Cost(time.perf_counter() - began, usage.ru_maxrss / 1024)


def best(times, *runs):
    """The least cost of each, taken in turns so that a busy moment hits all alike."""
    return [min(costs) for costs in zip(*([run() for run in runs] for _ in range(times)))]


def side_by_side(one, other, env):
    """The costs of two long commands. They run at once on a core each, so that a slow minute hits both."""
    cpus = sorted(os.sched_getaffinity(0))
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda cpu, argv: timed(['taskset', '-c', cpu, *argv], (0,), env=env), cpus, (one, other)))


def show(what, ours, peer_name, peer, target=''):
    ratio = f'{ours.seconds / peer.seconds:.3f}' + (f' (target: {target})' if target else '')
    print(
        f'{what}: {ours.seconds:.2f} s, {ours.megabytes:.0f} MB; {peer_name}: {peer.seconds:.2f} s; ratio {ratio}',
        flush=True,
    )


def peer_folder(name, *pip_options):
    """The folder with a peer from PyPI, which is installed if need be."""
    folder = WORK / name
    if not folder.exists():
        timed([sys.executable, '-m', 'pip', 'install', *pip_options, '--target', folder, name], statuses=(0,))
    return folder


def with_modules(*names):
    """The environment with modules of the demo's stack, which is built if need be."""
    easyconfigs = [next(ROOT.glob(f'easyconfigs/*/{name}/*-pypi.eb')).name for name in names]
    timed([sys.executable, ROOT / 'scripts/fetch_sources.py', WORK / 'easybuild/sources', *easyconfigs], statuses=(0,))
    timed(['eb', '--robot', *easyconfigs], statuses=(0,))
    script = f'eval "$({module_tool()} bash load {" ".join(names)})" && env -0'
    entries = subprocess.run(['bash', '-c', script], capture_output=True, text=True, check=True).stdout.split('\0')
    return dict(entry.split('=', 1) for entry in entries if entry)


def easyconfig(name, easyblock='PythonPackage'):
    """The text of one for version 1 of a package, on the demo's Python."""
    return f"""easyblock = {easyblock!r}
name = {name!r}
version = '1'
homepage = description = ''
toolchain = SYSTEM
sources = [SOURCE_TAR_GZ]
dependencies = [('Python', '3.11', '-pypi')]
"""


def pack(source, folder):
    """Put the archive of a source into a folder."""
    with tarfile.open(folder / f'{source.name}.tar.gz', 'w:gz') as archive:
        archive.add(source, source.name)


def optax(scratch):
    """A new copy of its source, and the environment for its tests."""
    env = with_modules('optax', 'pytest-xdist')
    return unpack(str(next((WORK / 'easybuild/sources').glob('optax-*.tar.gz'))), tempfile.mkdtemp(dir=scratch)), env


def module_tool():
    return os.environ.get('LMOD_CMD') or os.environ['MODULES_CMD']
