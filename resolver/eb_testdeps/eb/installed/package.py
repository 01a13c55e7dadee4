"""An installed module, or a failed build, as something to test: its easyconfig, its source, and a job for it."""

from __future__ import annotations

import hashlib
import os
import resource
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from easybuild.tools.config import build_option

from eb_testdeps.check.supply import modules
from eb_testdeps.check.supply.model import TEST_INSTALLATION
from eb_testdeps.check.supply.modules import LoadedModules
from eb_testdeps.check.supply.recipe import Recipe, stated_modulename
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.build.jobs import make_job
from eb_testdeps.eb.config import module_tool
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.multi_deps import variant_of
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.easyconfig.sources import prepare
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.eb.installed.own_commands import own_settings
from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding
from eb_testdeps.model.names import without_version
from eb_testdeps.model.settings import OWN, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError, about
from eb_testdeps.support.text import some

#: PythonPackage's own choice.
_DEFAULT_STACK_KIB = 8192


@dataclass(frozen=True)
class InstalledPackage:
    """One package of an installed module, or of a failed build. This is a `retest.request.Subject`."""

    module: SiteModule
    easyconfig: Easyconfig
    target: Target
    site: Site
    #: The site's environment; for a failed build, with the way to its module.
    env: Mapping[str, str]
    #: Empty if it was not looked for, or is not needed.
    source: str = ''
    #: The source is not the easyconfig's own.
    foreign: bool = False
    #: Modules to add, or to put in place of those of the same name.
    swaps: tuple[str, ...] = ()
    #: The copy of the easyconfig that it was built from.
    built_from: str | None = None
    #: The parameters that were changed since, and that only a new build can honour.
    unbuilt_edits: tuple[str, ...] = ()
    #: What is left of a failed build. Its tests have changed its source, so that is unpacked anew all the same.
    kept: FailedBuild | None = None
    #: The tests are named by the user, and are not those that its easyblock would run.
    has_other_tests: bool = False
    #: Further modules for the tests. They are loaded like build dependencies.
    helpers: tuple[str, ...] = ()
    #: Of a module with `multi_deps`: the iteration of its build whose dependencies are loaded.
    iteration: int = 0

    @property
    def root(self) -> str | None:
        """The installation's folder."""
        return self.module.root

    @property
    def settings(self) -> Settings:
        """How its easyconfig runs the tests."""
        return self.target.settings()

    @property
    def easyconfig_path(self) -> str:
        """Where that easyconfig lies."""
        return self.easyconfig.path

    def with_module(self, name: str) -> InstalledPackage:
        """The same, with a module added or swapped in."""
        others = (each for each in self.swaps if without_version(each) != without_version(name))
        return replace(self, swaps=(*others, name))

    def runtime_modules(self) -> list[str]:
        """The modules that its users get."""
        return LoadedModules(modules.load(module_tool(), self.module, self.env)).names

    def other_modules(self) -> list[tuple[str, Recipe]]:
        """The site's installed modules, each as `module load` calls it, and with its recipe."""
        return self.site.recipes

    def first_record(self) -> Record:
        """A record that names what is tested."""
        return Record(
            self.target.name,
            self.target.version,
            self.module.name,
            self.easyconfig.file_name,
            build=self._build_id(),
            failed_build=self.kept.build_folder if self.kept else '',
            source=Path(self.source).name,
            swapped_modules=self.swaps,
            easyblock=self.target.easyblock_name,
            step=self.target.step,
            iteration=self.iteration,
            variant=self._variant(),
        )

    def _variant(self) -> str:
        multi_deps = self.easyconfig.parameters.get('multi_deps') or {}
        swapped = set(map(without_version, self.swaps))
        return variant_of({name: listed for name, listed in multi_deps.items() if name not in swapped}, self.iteration)

    def _build_id(self) -> str:
        if self.kept is None:
            return self._digest()
        is_as_built = not self.foreign and not self.unbuilt_edits
        return self.kept.id if is_as_built else f'{self.kept.id}-{self._digest()}'

    def _digest(self) -> str:
        """An installation is known by its logs' names, and a source by its content."""
        digest = hashlib.sha256()
        logs = Path(self.root or '/').glob('easybuild/easybuild-*.log*')
        digest.update(repr(sorted(log.name.partition('.log')[0] for log in logs)).encode())
        source = Path(self.source)
        for path in sorted(source.rglob('*.py')) if self.source and source.is_dir() else [source]:
            if path.is_file():
                digest.update(path.read_bytes())
        if self.unbuilt_edits:  # new patches change the tests
            digest.update(Path(self.easyconfig.path).read_bytes())
        return digest.hexdigest()[:16]

    def job(self, first: Record, scratch: str) -> Job:
        """Load the module, put a copy of the source into `scratch`, and return the job for that."""
        if not self.source:  # the tests are installed, too
            return self._job(first, scratch, scratch)
        prepared = prepare(self.target, self.source, self.easyconfig.finder, scratch, to_run=True, foreign=self.foreign)
        if self.kept and self.kept.package == self.target.name and not self.foreign:
            self.kept.add_built_files(prepared.root)
        findings = (*prepared.findings, *self._not_repeated(prepared.root))
        return self._job(replace(first, findings=findings), prepared.root, scratch)

    def _not_repeated(self, root: str) -> Iterator[Finding]:
        if self.kept or self.foreign:
            return
        if keys := self.target.commands_that_may_edit(root):
            message = f'the source is unpacked and patched anew, without running {" and ".join(keys)} in it'
            yield Finding(Code.BUILD_NOT_REPEATED, NOTE, message)

    def job_without_source(self, scratch: str) -> Job:
        """A job in an empty folder, to see what the tests would get."""
        record = Record(self.target.name, self.target.version, self.module.name)
        return replace(self, has_other_tests=True)._job(record, scratch, scratch)

    def _job(self, record: Record, root: str, scratch: str) -> Job:
        env = self._as_in_build(self._loaded(), scratch)
        record = replace(record, findings=(*record.findings, *self._not_loaded(env), *self._not_built()))
        python = os.path.join(env['EBROOTPYTHON'], 'bin', 'python')
        target = replace(self.target, templates={**self.target.templates, 'python': python, 'builddir': scratch})
        settings = self._settings_for(target, python, root, env)
        if limit := _stack_limit(target.options.get('ulimit')):
            settings = replace(settings, pretestopts=f'ulimit -s {limit} && {settings.pretestopts}')
        return make_job(
            record,
            settings,
            easyconfig=self.easyconfig,
            easyblock=target.easyblock,
            modulename=stated_modulename(target.options),
            listed=target.promised,
            python=python,
            root=root,
            env=env,
            parallel=cores_to_use(self.env),
            installed=self.kept is None,  # on a failed build, a shell string imports what it did there
        )

    def _settings_for(self, target: Target, python: str, root: str, env: Mapping[str, str]) -> Settings:
        if target.step != OWN or self.has_other_tests or not target.has_command:
            return target.settings(root)
        with about(self.easyconfig.file_name):
            return own_settings(self.easyconfig, target, python, root, env)

    def _as_in_build(self, env: Mapping[str, str], scratch: str) -> dict[str, str]:
        if self.kept:
            return self.kept.as_in_build(env)
        if self.root and (self.settings.paths or self.target.options.get('testinstall')):
            return {**env, TEST_INSTALLATION: _stand_in_for(self.root, scratch)}
        return dict(env)

    def _build_dependencies(self) -> list[str]:
        parsed = self.easyconfig.parsed
        if self.easyconfig.parameters.get('multi_deps'):
            dependencies = parsed['builddependencies'][self.iteration]
        else:
            dependencies = parsed.builddependencies()
        return [*map(self.module_of, dependencies), *self.helpers]

    def module_of(self, dependency: Mapping[str, Any]) -> str:
        """What `module load` calls a dependency. The user of a hierarchy need not have EasyBuild set up for it."""
        is_named_as_configured = self.easyconfig.parsed.short_mod_name == self.module.chain[-1]
        if is_named_as_configured or dependency['external_module']:
            return str(dependency['short_mod_name'])
        return '{name}/{version}{versionsuffix}'.format_map(dependency)

    def _not_loaded(self, env: Mapping[str, str]) -> Iterator[Finding]:
        if absent := [name for name in self._build_dependencies() if not _is_there(name, env, self.swaps)]:
            message = f'these build dependencies could not be loaded: {some(absent, 8)}'
            yield Finding(Code.NOT_LOADED, WARNING, message, fix='install those that the tests need')

    def _not_built(self) -> Iterator[Finding]:
        if self.unbuilt_edits:
            message = f'the build that is tested lacks the edits to {some(self.unbuilt_edits, 8)}'
            yield Finding(Code.EDIT_NOT_BUILT, WARNING, message, fix='build again; new patches reach only the tests')

    def _loaded(self) -> dict[str, str]:
        """The environment with the module and its build dependencies."""
        # As in a build, the caller's own Python settings are not the tests'.
        base = {name: value for name, value in self.env.items() if not name.startswith('PYTHON')}
        base.pop('VIRTUAL_ENV', None)
        with about(self.module.name):
            loaded = modules.load(module_tool(), self.module, base, self._build_dependencies(), self.swaps)
            if 'EBROOTPYTHON' not in loaded:
                raise InputError('it loads no Python module')
        return {**loaded, 'PYTHONNOUSERSITE': '1', 'PYTHONDONTWRITEBYTECODE': '1'}  # the installation must not change


def _is_there(name: str, env: Mapping[str, str], swaps: Sequence[str]) -> bool:
    """Whether a module is loaded, or has given way to another on purpose."""
    return modules.is_loaded(name, env) or without_version(name) in map(without_version, swaps)


def _stand_in_for(root: str, scratch: str) -> str:
    """A folder of links to what the installation holds, so that tests which start there write nothing into it."""
    folder = Path(scratch, '.installation')
    if not folder.exists():
        folder.mkdir()
        for entry in Path(root).iterdir():
            (folder / entry.name).symlink_to(entry)
    return str(folder)


def _stack_limit(wanted: object) -> str | None:
    """The limit that PythonPackage sets: the easyconfig's `ulimit`, and never an unlimited stack by default."""
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if not wanted:
        return str(_DEFAULT_STACK_KIB) if soft == resource.RLIM_INFINITY else None
    if hard != resource.RLIM_INFINITY and not (str(wanted).isdecimal() and int(str(wanted)) < hard >> 10):
        return str(hard >> 10)
    return shlex.quote(str(wanted))


def cores_to_use(env: Mapping[str, str]) -> int:
    """What a build would have as its `parallel`."""
    granted = env.get('SLURM_CPUS_PER_TASK') or env.get('SLURM_CPUS_ON_NODE', '')
    cores = int(granted) if granted.isdigit() else len(os.sched_getaffinity(0))
    return int(build_option('parallel') or cores)
