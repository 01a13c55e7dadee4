"""Stand in for all that an upstream easyconfig depends on, so that it builds in minutes and downloads nothing.

Usage: generation.py SOFTWARE_FOLDER EASYCONFIG

Python comes from conda-forge, Python packages are the wheels of the versions that their easyconfigs list, the compiler
is the system's, and any other software is an empty folder. All that is installed once, into SOFTWARE_FOLDER. The Lua
module files and the easyconfig's sources go where EasyBuild's configuration says, in its naming scheme.
"""

import functools
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from easybuild.easyblocks.python import SITECUSTOMIZE
from easybuild.framework.easyconfig.easyconfig import ActiveMNS, EasyConfig, robot_find_easyconfig
from easybuild.tools.config import install_path, source_paths
from easybuild.tools.filetools import convert_name
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version
from easybuild.tools.options import set_up_configuration

from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.robot import locate_easyconfig
from eb_testdeps.eb.easyconfig.sources import source_name
from support import once

#: Software that brings a Python package although its easyblock does not say so, or under another name.
DISTRIBUTIONS = {
    'flatbuffers-python': 'flatbuffers',
    'Meson': 'meson',
    'Ninja': 'ninja',
    'Pillow': 'pillow',
    'pybind11': 'pybind11',
    'spglib-python': 'spglib',
    'sympy': 'sympy',
}
#: conda-forge's Python has Tkinter already. blist has no wheel, and compiles only with upstream's patch.
LEFT_OUT = {'Tkinter', 'blist'}
#: The pin that upstream's patch takes out of a package, and that `pip check` would find in its wheel.
LOOSENED_PINS = {'sympy': 'mpmath'}


class StandIn:
    """The installation and the module of one easyconfig."""

    def __init__(self, path, software):
        self.config = EasyConfig(path, validate=False)
        self.software = software
        self.root = software / self.config.name / det_full_ec_version(self.config)

    def dependencies(self, for_building=False):
        """The toolchain comes first."""
        entries = list(self.config.dependencies(runtime_only=not for_building))
        if not self.config.toolchain.is_system_toolchain():
            entries.insert(0, {**self.config['toolchain'], 'toolchain': {'name': 'system'}})
        return [stand_in_for(entry['name'], det_full_ec_version(entry), self.software) for entry in entries]

    @functools.cached_property
    def python(self):
        """The stand-in for the Python that it loads, directly or not; None if it loads none."""
        if self.config.name == 'Python':
            return self
        return next(filter(None, (dependency.python for dependency in self.dependencies())), None)

    @property
    def site_packages(self):
        major, minor, *_ = self.python.config.version.split('.')
        return self.root / f'lib/python{major}.{minor}/site-packages'

    def releases(self):
        """Its Python packages, as pip takes them."""
        config = self.config
        is_python = 'Python' in (config['easyblock'] or config.name) or config.name in DISTRIBUTIONS
        if not is_python or not self.python:
            return []
        listed = [config.resolve_template(entry[:2]) for entry in config.get_ref('exts_list')]
        packages = listed or [(config.name, config.version)]
        return [f'{DISTRIBUTIONS.get(name, name)}=={version}' for name, version in packages if name not in LEFT_OUT]

    def pip(self, *arguments):
        python = self.python.root / 'bin/python'
        if subprocess.run([python, '-m', 'pip', '-qq', *arguments, '--no-deps']).returncode:
            sys.exit(f'pip has failed for {self.config.full_mod_name}')

    def provide(self):
        """Install it and all below it, as far as that is still to do, and write the module files."""
        module = Path(install_path('mod'), 'all', f'{self.config.full_mod_name}.lua')
        if module.exists():
            return
        for dependency in self.dependencies():
            dependency.provide()
        self.root.parent.mkdir(parents=True, exist_ok=True)
        once(self.root, self._install)
        module.parent.mkdir(parents=True, exist_ok=True)
        module.write_text('\n'.join(self._module_lines()) + '\n')

    def _install(self):
        shutil.rmtree(self.root, ignore_errors=True)
        if self.python is self:
            create = ['micromamba', 'create', '-qy', '-p', self.root, '--override-channels', '-c', 'conda-forge']
            subprocess.run([*create, f'python={self.config.version}', 'pip'], check=True)
            (self.site_packages / 'sitecustomize.py').write_text(SITECUSTOMIZE)
            self.pip('install', '--prefer-binary', *self.releases())
        elif releases := self.releases():
            options = ['--prefer-binary', '--ignore-installed', '--no-compile']
            self.pip('install', *options, f'--prefix={self.root}', *releases)
        if pinned := LOOSENED_PINS.get(self.config.name):
            metadata = next(self.site_packages.glob('*.dist-info/METADATA'))
            metadata.write_text(re.sub(rf'(Requires-Dist: {pinned}).*', r'\1', metadata.read_text()))
        for folder in ('bin', 'easybuild', 'include', 'lib'):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(self.config.path, self.root / 'easybuild')
        if self.config.name == 'FlexiBLAS':  # EasyBuild asks it for its backends
            (self.root / 'bin/flexiblas').symlink_to(shutil.which('true'))

    def _module_lines(self):
        config, scheme = self.config, ActiveMNS()
        yield f'conflict("{config.name}")'
        for dependency in self.dependencies():
            # In a hierarchy, a module does not load the one that has made it visible.
            if config.mod_subdir not in scheme.det_modpath_extensions(dependency.config):
                yield f'depends_on("{dependency.config.short_mod_name}")'
        for folder in scheme.det_modpath_extensions(config):
            yield f'prepend_path("MODULEPATH", "{install_path("mod")}/all/{folder}")'
        yield f'prepend_path("PATH", "{self.root}/bin")'
        if self.python is not self and self.releases():
            yield f'prepend_path("PYTHONPATH", "{self.site_packages}")'
        variable = convert_name(config.name, upper=True)
        yield f'setenv("EBROOT{variable}", "{self.root}")'
        yield f'setenv("EBVERSION{variable}", "{config.version}")'

    def fetch_sources(self):
        """Through pip, which follows a site's package mirror, and under the names that the easyconfig expects."""
        easyconfig = Easyconfig.read(self.config.path)
        for target in easyconfig.targets:
            wanted = Path(source_paths()[0], source_name(target))
            if not easyconfig.finder.source_of(target):
                with tempfile.TemporaryDirectory() as folder:
                    release = f'{target.name}=={target.version}'
                    self.pip('download', f'--no-binary={target.name}', f'--dest={folder}', release)
                    wanted.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(next(Path(folder).iterdir()), wanted)


@functools.cache
def stand_in_for(name, version, software):
    return StandIn(robot_find_easyconfig(name, version), software)


def main(software, easyconfig):
    set_up_configuration(args=['--ignore-osdeps'], silent=True)
    wanted = StandIn(locate_easyconfig(easyconfig), Path(software))
    for dependency in wanted.dependencies(for_building=True):
        dependency.provide()
    wanted.fetch_sources()


if __name__ == '__main__':
    main(*sys.argv[1:])
