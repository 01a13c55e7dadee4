"""One package of an installed module or of a failed build: load its module, unpack its source, and make its job."""

from __future__ import annotations

import hashlib
import os
import resource
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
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
from eb_testdeps.eb.config import modules_tool_command
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.multi_deps import variant_of
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.easyconfig.sources import prepare_source
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.eb.installed.own_commands import settings_of_own_test_step
from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding
from eb_testdeps.model.names import without_version
from eb_testdeps.model.settings import OWN, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Job
from eb_testdeps.support.errors import InputError, errors_prefixed_with
from eb_testdeps.support.text import some

#: The stack size that PythonPackage sets in place of an unlimited one.
_DEFAULT_STACK_KIB = 8192


@dataclass(frozen=True)
class InstalledPackage:
    """One package of an installed module or of a failed build. It implements `retest.request.Subject`."""

    module: SiteModule
    easyconfig: Easyconfig
    target: Target
    site: Site
    #: The user's environment. For a failed build, the module path of that build is added.
    env: Mapping[str, str]
    #: The archive or folder with the tests. Empty if it was not looked for, or is not needed.
    source: str = ''
    #: The user has named that source, and it is not the easyconfig's.
    has_foreign_source: bool = False
    #: Modules to add, or to load in place of those of the same software.
    swapped_modules: tuple[str, ...] = ()
    #: The path of the copy of the easyconfig that the package was built from.
    built_from: str | None = None
    #: The parameters that were edited since the build, and that take effect only in a new build.
    unbuilt_edits: tuple[str, ...] = ()
    #: None for an installed module. A failed build's tests have changed its source tree, so that is unpacked anew too.
    failed_build: FailedBuild | None = None
    #: Do not ask the easyblock for its test command, because the user has named other tests.
    ignores_own_test_step: bool = False
    #: Further modules for the tests. They are loaded like build dependencies.
    test_dependencies: tuple[str, ...] = ()
    #: For a module with `multi_deps`, the iteration of its build whose dependencies are to be loaded.
    iteration: int = 0

    @property
    def root(self) -> str | None:
        """The installation's folder."""
        return self.module.root

    @property
    def settings(self) -> Settings:
        """How the easyconfig runs the package's tests."""
        return self.target.settings()

    @property
    def easyconfig_path(self) -> str:
        return self.easyconfig.path

    def with_module(self, name: str) -> InstalledPackage:
        """A copy of this package, with a module added or swapped in."""
        software = without_version(name)
        other_modules = [module for module in self.swapped_modules if without_version(module) != software]
        return replace(self, swapped_modules=(*other_modules, name))

    def runtime_modules(self) -> list[str]:
        """The modules that a user gets by loading the package's module."""
        env = modules.load(modules_tool_command(), self.module, self.env)
        return LoadedModules(env).names

    def other_modules(self) -> list[tuple[str, Recipe]]:
        """The site's installed modules, each by the name that `module load` takes, and with its recipe."""
        return self.site.recipes

    def module_of(self, dependency: Mapping[str, Any]) -> str:
        """The name by which `module load` knows a dependency of the parsed easyconfig."""
        # A user may load modules from a hierarchy without having configured EasyBuild for that naming scheme.
        naming_scheme_fits = self.easyconfig.parsed.short_mod_name == self.module.chain[-1]
        if naming_scheme_fits or dependency['external_module']:
            return str(dependency['short_mod_name'])
        return '{name}/{version}{versionsuffix}'.format_map(dependency)

    def first_record(self) -> Record:
        """A record that names the package, its build and its source, and has no tests yet."""
        return Record(
            name=self.target.name,
            software_version=self.target.version,
            module=self.module.name,
            easyconfig=self.easyconfig.file_name,
            build=self._build_id(),
            failed_build=self.failed_build.build_folder if self.failed_build else '',
            source=Path(self.source).name,
            swapped_modules=self.swapped_modules,
            easyblock=self.target.easyblock_name,
            step=self.target.step,
            stock_easyconfig=self.easyconfig.is_stock,
            iteration=self.iteration,
            variant=self._variant(),
        )

    def job(self, first: Record, scratch: str) -> Job:
        """Load the module, put a copy of the source into `scratch`, and return the job that runs the tests there."""
        if not self.source:  # the tests are installed with the package
            return self._make_job(first, root=scratch, scratch=scratch)
        finder = self.easyconfig.finder
        unpacked = prepare_source(
            self.target, self.source, finder, scratch, to_run=True, foreign=self.has_foreign_source
        )
        if self.failed_build and self.failed_build.package == self.target.name and not self.has_foreign_source:
            self.failed_build.add_built_files(unpacked.root)
        findings = (*unpacked.findings, *self._note_skipped_build_commands(unpacked.root))
        return self._make_job(replace(first, findings=findings), root=unpacked.root, scratch=scratch)

    def job_without_source(self, scratch: str) -> Job:
        """A job in an empty folder, which shows what environment the tests would get."""
        record = Record(name=self.target.name, software_version=self.target.version, module=self.module.name)
        package = replace(self, ignores_own_test_step=True)
        return package._make_job(record, root=scratch, scratch=scratch)

    # The first record

    def _variant(self) -> str:
        """The versions of the `multi_deps` in this iteration, except for those that are swapped out."""
        multi_deps = self.easyconfig.parameters.get('multi_deps') or {}
        swapped_software = self._swapped_software()
        remaining = {name: versions for name, versions in multi_deps.items() if name not in swapped_software}
        return variant_of(remaining, self.iteration)

    def _swapped_software(self) -> set[str]:
        return {without_version(module) for module in self.swapped_modules}

    def _build_id(self) -> str:
        """An id that changes with the installation and with the source, so that a resumed run can tell."""
        if self.failed_build is None:
            return self._digest()
        if self.has_foreign_source or self.unbuilt_edits:
            return f'{self.failed_build.id}-{self._digest()}'
        return self.failed_build.id

    def _digest(self) -> str:
        """A digest of the names of the installation's logs, which differ for each build, and of the source."""
        digest = hashlib.sha256()
        logs = Path(self.root or '/').glob('easybuild/easybuild-*.log*')
        log_names = sorted(log.name.partition('.log')[0] for log in logs)
        digest.update(repr(log_names).encode())
        for path in self._source_files():
            if path.is_file():
                digest.update(path.read_bytes())
        if self.unbuilt_edits:  # new patches change the tests
            digest.update(Path(self.easyconfig.path).read_bytes())
        return digest.hexdigest()[:16]

    def _source_files(self) -> list[Path]:
        """The source archive, or the Python files in the source folder."""
        if not self.source:
            return []
        source = Path(self.source)
        if source.is_dir():
            return sorted(source.rglob('*.py'))
        return [source]

    # The job

    def _make_job(self, record: Record, root: str, scratch: str) -> Job:
        """Make the job for tests that start in `root`. `PackageWithoutCommand` overrides this."""
        return self._job_from_easyconfig(record, root, scratch)

    def _job_from_easyconfig(self, record: Record, root: str, scratch: str) -> Job:
        env = self._with_build_variables(self._module_environment, scratch)
        findings = (*record.findings, *self._warn_of_missing_modules(env), *self._warn_of_unbuilt_edits())
        python = os.path.join(env['EBROOTPYTHON'], 'bin', 'python')
        target = replace(self.target, templates={**self.target.templates, 'python': python, 'builddir': scratch})
        settings = self._read_settings(target, python, root, env)
        stack_limit = _stack_limit(target.options.get('ulimit'))
        if stack_limit:
            settings = replace(settings, pretestopts=f'ulimit -s {stack_limit} && {settings.pretestopts}')
        return make_job(
            replace(record, findings=findings),
            settings,
            easyconfig=self.easyconfig,
            easyblock_class=target.easyblock,
            modulename=stated_modulename(target.options),
            listed_packages=target.promised,
            python=python,
            root=root,
            env=env,
            parallel=cores_to_use(self.env),
            is_installed=self.failed_build is None,  # on a failed build, `runtest` imports what it did in the build
        )

    def _read_settings(self, target: Target, python: str, root: str, env: Mapping[str, str]) -> Settings:
        if target.step == OWN and not self.ignores_own_test_step and target.has_command:
            with errors_prefixed_with(self.easyconfig.file_name):
                return settings_of_own_test_step(self.easyconfig, target, python, root, env)
        return target.settings(root)

    @cached_property
    def _module_environment(self) -> Mapping[str, str]:
        """The environment with the module and its build dependencies loaded, once for all of `triage`'s tries."""
        # As in a build, the user's Python settings must not reach the tests.
        user_env = {name: value for name, value in self.env.items() if not name.startswith('PYTHON')}
        user_env.pop('VIRTUAL_ENV', None)
        with errors_prefixed_with(self.module.name):
            env = modules.load(
                modules_tool_command(), self.module, user_env, self._build_dependencies(), self.swapped_modules
            )
            if 'EBROOTPYTHON' not in env:
                raise InputError('it loads no Python module')
        return {**env, 'PYTHONNOUSERSITE': '1', 'PYTHONDONTWRITEBYTECODE': '1'}  # the installation must not change

    def _build_dependencies(self) -> list[str]:
        """The modules of the easyconfig's build dependencies, followed by the test dependencies that we have added."""
        parsed = self.easyconfig.parsed
        if self.easyconfig.parameters.get('multi_deps'):
            dependencies = parsed['builddependencies'][self.iteration]
        else:
            dependencies = parsed.builddependencies()
        names = [self.module_of(dependency) for dependency in dependencies]
        return [*names, *self.test_dependencies]

    def _with_build_variables(self, env: Mapping[str, str], scratch: str) -> dict[str, str]:
        """Add the variables that the tests get from a build, and not from a module."""
        if self.failed_build:
            return self.failed_build.with_build_variables(env)
        if self.root and (self.settings.paths or self.target.options.get('testinstall')):
            return {**env, TEST_INSTALLATION: _link_installation(self.root, scratch)}
        return dict(env)

    # Findings on how this run differs from a build

    def _note_skipped_build_commands(self, root: str) -> Iterator[Finding]:
        if self.failed_build or self.has_foreign_source:
            return
        parameters = self.target.commands_that_may_edit(root)
        if parameters:
            message = f'the source is unpacked and patched anew, without running {" and ".join(parameters)} in it'
            yield Finding(Code.BUILD_NOT_REPEATED, NOTE, message)

    def _warn_of_missing_modules(self, env: Mapping[str, str]) -> Iterator[Finding]:
        swapped_software = self._swapped_software()
        missing = []
        for name in self._build_dependencies():
            if not modules.is_loaded(name, env) and without_version(name) not in swapped_software:
                missing.append(name)
        if missing:
            message = f'these build dependencies could not be loaded: {some(missing, 8)}'
            yield Finding(Code.NOT_LOADED, WARNING, message, fix='install those that the tests need')

    def _warn_of_unbuilt_edits(self) -> Iterator[Finding]:
        if self.unbuilt_edits:
            message = f'the build that is tested lacks the edits to {some(self.unbuilt_edits, 8)}'
            yield Finding(Code.EDIT_NOT_BUILT, WARNING, message, fix='build again; new patches reach only the tests')


def cores_to_use(env: Mapping[str, str]) -> int:
    """The number of cores that a build would have as its `parallel`."""
    slurm_cores = env.get('SLURM_CPUS_PER_TASK') or env.get('SLURM_CPUS_ON_NODE', '')
    available_cores = int(slurm_cores) if slurm_cores.isdigit() else len(os.sched_getaffinity(0))
    return int(build_option('parallel') or available_cores)


def _link_installation(root: str, scratch: str) -> str:
    """Make a folder of links to what an installation holds, so that tests which start there write nothing into it."""
    folder = Path(scratch, '.installation')
    if not folder.exists():
        folder.mkdir()
        for entry in Path(root).iterdir():
            (folder / entry.name).symlink_to(entry)
    return str(folder)


def _stack_limit(ulimit: object) -> str | None:
    """The argument that PythonPackage would give to `ulimit -s` for this `ulimit` parameter; None for no change."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_STACK)
    if not ulimit:
        if soft_limit == resource.RLIM_INFINITY:
            return str(_DEFAULT_STACK_KIB)
        return None
    requested = str(ulimit)
    if hard_limit != resource.RLIM_INFINITY:
        hard_limit_kib = hard_limit // 1024
        if not requested.isdecimal() or int(requested) >= hard_limit_kib:
            return str(hard_limit_kib)
    return shlex.quote(requested)
