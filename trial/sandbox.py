"""A temporary EasyBuild site, made of the kit's tools and of the Python that runs the trial."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import shlex
import shutil
import signal
import site
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent.parent
PACKAGE = KIT / 'trial/package'
MODULE = 'gpu-trial/1.0'

#: Seconds for all commands, and for one. With the time to stop a command, the trial ends within 8 minutes.
_TRIAL_TIMEOUT = 450
_COMMAND_TIMEOUT = 150
_STOP_TIMEOUT = 10

#: The site's own EasyBuild, module tool and pytest settings.
_SITE_VARIABLE = re.compile(
    r'EASYBUILD_|EBROOT|EBVERSION|EBDEVEL|EB_TESTDEPS_(?!MODE)|_*LMOD|_*MODULE|_ModuleTable|LOADEDMODULES|_LMFILES_'
    r'|BASH_FUNC_|BASH_ENV$|PYTEST_|PIP_|TCL'
)
#: With one of these, eb-testdeps would leave out an export, or jax would not use the GPU as it does by default.
_GPU_SETTING = re.compile(r'XLA_|JAX_(PLATFORM|DEFAULT_MATMUL)|TF_(GPU|FORCE)_|NVIDIA_TF32_OVERRIDE')

_EASYCONFIG = {
    'easyblock': 'EB_jax',
    'name': 'gpu-trial',
    'version': '1.0',
    'homepage': 'https://easybuild.io',
    'description': 'Tests that write down what they get of the GPUs',
    'toolchain': {'name': 'system', 'version': 'system'},
    'sources': ['gpu-trial-1.0.tar.gz'],
    'dependencies': [('Python', platform.python_version()), ('CUDA', 'trial')],
    # The sanity check would judge the other packages of this Python, and wants a whole CUDA toolkit.
    'skipsteps': ['sanitycheck'],
}


@dataclass(frozen=True)
class Completed:
    """A command that has ended. `status` is None if it ran out of time."""

    status: int | None
    stdout: str
    stderr: str

    @property
    def ending(self) -> str:
        """How the command ended, with the line that most likely says why."""
        if self.status is None:
            return 'ran out of time'
        if self.status == 0:
            return 'has passed'
        lines = f'{self.stdout}\n{self.stderr}'.strip().splitlines() or ['no output']
        errors = [line for line in lines if re.search('ERROR|FAILED', line)]
        line = errors[0] if errors else lines[-1]
        return f'exited with {self.status}: {line[:400]}'


@dataclass(frozen=True)
class Build:
    """One run of eb."""

    eb: Completed
    #: The record that eb-testdeps wrote; empty if there is none.
    record: dict[str, Any]
    #: What the tests wrote down, by the name that they gave it.
    notes: dict[str, Any]
    is_installed: bool


def gpu_settings() -> list[str]:
    """The names of the user's variables that would change what the trial is to see."""
    return sorted(name for name in os.environ if _GPU_SETTING.match(name))


class Sandbox:
    """Runs eb and other commands in `folder`, and keeps their output and eb's logs in `output`."""

    def __init__(self, folder: Path, output: Path) -> None:
        self._deadline = time.monotonic() + _TRIAL_TIMEOUT
        self._folder = folder
        self._tools = folder / 'tools'
        self._commands_log = output / 'commands.log'
        self._easybuild_log = output / 'easybuild.log'
        self._commands_log.write_text('')
        self._easybuild_log.write_text('')
        #: The CUDA toolkit with libdevice, if there is one.
        self.toolkit = _find_toolkit()
        self.cuda_root = self.toolkit or folder / 'no-cuda'

        self._tools.mkdir()
        subprocess.run(['tar', '--no-same-owner', '-xzf', KIT / 'tools.tar.gz', '-C', self._tools], check=True)
        (folder / 'sources').mkdir()
        shutil.make_archive(str(folder / 'sources/gpu-trial-1.0'), 'gztar', PACKAGE.parent, PACKAGE.name)
        self._write_commands()
        self._write_modules()
        self._env = self._environment()

    def run_python(self, *arguments: str) -> Completed:
        """Run this Python, with the kit's packages and the trial's own on its path."""
        python_path = f'{PACKAGE}:{self._python_path()}'
        return self._run([sys.executable, *arguments], {'PYTHONPATH': python_path})

    def eb_testdeps(self, *arguments: str, build: str, parallel: int) -> Completed:
        """Run eb-testdeps on what the build of that name has installed."""
        return self._run([sys.executable, '-m', 'eb_testdeps', *arguments], self._configuration(build, parallel))

    def build(self, name: str, parameters: Mapping[str, Any], parallel: int, env: Mapping[str, str]) -> Build:
        """Build the trial's package with these test parameters, in a prefix of its own."""
        prefix = self._folder / name
        notes_folder = prefix / 'notes'
        notes_folder.mkdir(parents=True)
        easyconfig = prefix / 'gpu-trial-1.0.eb'
        values = {**_EASYCONFIG, 'testopts': _options_against_other_plugins(), **parameters}
        easyconfig.write_text(''.join(f'{key} = {value!r}\n' for key, value in values.items()))

        variables = {
            **self._configuration(name, parallel),
            'GPU_TRIAL_NOTES': str(notes_folder),
            'GPU_TRIAL_WORKERS': str(parallel),
            'EB_TESTDEPS_REPORT_DIR': str(prefix),
            **env,
        }
        eb = self._run(['bash', f'{self._tools}/python/bin/eb', str(easyconfig), f'--tmp-logdir={prefix}'], variables)

        with open(self._easybuild_log, 'ab') as log:
            for path in sorted([*prefix.glob('easybuild-*.log'), *prefix.glob('software/*/*/easybuild/*.log')]):
                log.write(f'### {name}: {path.name}\n'.encode() + path.read_bytes())
        record = {}
        with contextlib.suppress(FileNotFoundError):
            record = json.loads((prefix / 'testdeps-report.json').read_text())
        notes = {path.stem: json.loads(path.read_text()) for path in sorted(notes_folder.iterdir())}
        return Build(eb, record, notes, is_installed=(prefix / 'modules/all' / MODULE).exists())

    def _run(self, argv: Sequence[str], env: Mapping[str, str]) -> Completed:
        timeout = min(_COMMAND_TIMEOUT, self._deadline - time.monotonic())
        if timeout <= 0:
            return Completed(None, '', '')
        stdout = self._folder / 'stdout'
        stderr = self._folder / 'stderr'
        # Files, because a process that hangs in the driver would keep a pipe open.
        with open(stdout, 'w') as out, open(stderr, 'w') as err:
            process = subprocess.Popen(
                argv,
                env={**self._env, **env},
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        status = _wait_or_stop(process, timeout)
        completed = Completed(status, stdout.read_text(errors='replace'), stderr.read_text(errors='replace'))
        with open(self._commands_log, 'a') as log:
            log.write(f'$ {shlex.join(argv)}\n{completed.stdout}{completed.stderr}[exit status {status}]\n\n')
        return completed

    def _write_commands(self) -> None:
        """Write scripts that start Python and the module tool. Through a link, Python would miss its venv."""
        tcl = self._tools / 'tcl'
        commands = {
            'python/bin/python': [sys.executable],
            'modulecmd.tcl': [f'{tcl}/bin/tclsh', f'{tcl}/modulecmd.tcl'],
        }
        for name, argv in commands.items():
            path = self._folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
            path.chmod(0o755)

    def _write_modules(self) -> None:
        """Write the modules that the easyconfig depends on. The one for CUDA makes it a GPU build."""
        python_root = self._folder / 'python'
        lines_by_name = {
            'Python': [
                f'setenv EBROOTPYTHON {{{python_root}}}',
                f'prepend-path PATH {{{python_root}/bin}}',
                f'prepend-path PYTHONPATH {{{self._python_path()}}}',  # eb drops the shell's
            ],
            'CUDA': [f'setenv EBROOTCUDA {{{self.cuda_root}}}'],
        }
        for name, version in _EASYCONFIG['dependencies']:
            lines = ['#%Module', f'setenv EBVERSION{name.upper()} {version}', *lines_by_name[name]]
            path = self._folder / 'modules' / name / version
            path.parent.mkdir(parents=True)
            path.write_text('\n'.join(lines) + '\n')

    def _python_path(self) -> str:
        """The kit's packages, and then the folders through which this Python may find jax."""
        folders = [str(self._tools / 'python')]
        folders += [os.path.abspath(entry) for entry in os.environ.get('PYTHONPATH', '').split(':') if entry]
        if site.getusersitepackages() in sys.path:  # EasyBuild sets PYTHONNOUSERSITE
            folders.append(site.getusersitepackages())
        return ':'.join(folders)

    def _environment(self) -> dict[str, str]:
        env = {}
        for name, value in os.environ.items():
            if not _SITE_VARIABLE.match(name) and not _GPU_SETTING.match(name):
                env[name] = value
        env.pop('PYTHONDONTWRITEBYTECODE', None)
        return {
            **env,
            'PYTHONPATH': self._python_path(),
            'EB_PYTHON': sys.executable,
            'MODULES_CMD': str(self._folder / 'modulecmd.tcl'),
            'TCL_LIBRARY': str(next(self._tools.glob('tcl/lib/*/init.tcl')).parent),
            'TMPDIR': str(self._folder),
            'XDG_CACHE_HOME': str(self._folder / 'cache'),
            'XDG_CONFIG_HOME': str(self._folder / 'config'),
            'XDG_CONFIG_DIRS': str(self._folder / 'config'),
        }

    def _configuration(self, build: str, parallel: int) -> dict[str, str]:
        prefix = self._folder / build
        return {
            'MODULEPATH': f'{prefix}/modules/all:{self._folder}/modules',
            'EASYBUILD_PREFIX': str(prefix),
            'EASYBUILD_SOURCEPATH': str(self._folder / 'sources'),
            'EASYBUILD_ROBOT_PATHS': str(prefix),
            'EASYBUILD_PARALLEL': str(parallel),
            'EASYBUILD_MODULES_TOOL': 'EnvironmentModules',
            'EASYBUILD_MODULE_SYNTAX': 'Tcl',
            'EASYBUILD_USE_ENTRYPOINTS': '1',
            'EASYBUILD_DISABLE_RPATH': '1',
            'EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES': '1',
        }


def _wait_or_stop(process: subprocess.Popen[bytes], timeout: float) -> int | None:
    """The exit status, or None after the timeout. On SIGTERM, eb-testdeps ends the tests that it has started."""
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            if process.poll() is None:
                os.killpg(process.pid, stop_signal)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_TIMEOUT / 2)


def _find_toolkit() -> Path | None:
    """A folder that has libdevice: a loaded toolkit, NVIDIA's wheels, or the system's toolkit."""
    candidates = [os.environ.get(name) for name in ('EBROOTCUDA', 'CUDA_ROOT', 'CUDA_HOME')]
    for entry in sys.path:
        candidates += sorted(Path(entry).glob('nvidia/*'))
    if nvcc := shutil.which('nvcc'):
        candidates.append(Path(nvcc).resolve().parent.parent)
    candidates += [sys.prefix, '/usr/local/cuda']
    for candidate in candidates:
        if candidate and Path(candidate, 'nvvm/libdevice').is_dir():
            return Path(candidate)
    return None


def _options_against_other_plugins() -> str:
    """pytest's options that turn off this Python's own plugins, which need not work with the kit's pytest."""
    names = {entry_point.name for entry_point in importlib.metadata.entry_points(group='pytest11')}
    return ' '.join(f'-p no:{name}' for name in sorted(names) if not name.startswith('xdist'))
