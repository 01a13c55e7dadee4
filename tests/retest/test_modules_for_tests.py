"""Which installed modules a found suite gets."""

import pytest
from packaging.specifiers import SpecifierSet

from eb_testdeps.check.supply.recipe import ListedPackage, Recipe
from eb_testdeps.check.supply.site import ModuleGraph, SiteModule, site_modules
from eb_testdeps.check.worth_loading import WantedPackage
from eb_testdeps.eb.easyconfig.site import Provider
from eb_testdeps.eb.installed.test_dependencies import choose_test_dependencies
from support import write

LOADED = ['Python/3.11', 'lib/1', 'toy/1']


class Offer:
    """A site whose modules each bring the package `plot`, in their own version."""

    def __init__(self, loads):
        self.modules = [SiteModule(name, '', (name,), loads=own) for name, own in loads.items()]
        below = [SiteModule(name, '', (name,)) for name in (*LOADED, 'Python/3.12', 'lib/2')]
        self.graph = ModuleGraph([*self.modules, *below])

    def providers(self, name):
        for module in self.modules:
            software, version = module.name.split('/')
            contents = (ListedPackage('plot', version, ('plot',)),)
            recipe = Recipe('', software, version, '', ('system', 'system'), None, contents, ())
            yield Provider(module, recipe, recipe.packages[0])


@pytest.mark.parametrize(
    ('loads', 'declared', 'expected'),
    [
        ({'plot/1': ('Python/3.11',), 'plot/2': ('Python/3.11',)}, '', ['plot/2']),
        ({'plot/1': ('Python/3.11',), 'plot/2': ('Python/3.11',)}, '<2', ['plot/1']),
        ({'plot/2': ('Python/3.11',)}, '<2', ['plot/2']),
        ({'plot/1': ('Python/3.11',), 'plot/2': ('Python/3.12',)}, '', ['plot/1']),
        ({'plot/1': ('Python/3.11', 'lib/1'), 'plot/2': ('Python/3.11', 'lib/2')}, '', ['plot/1']),
        ({'application/1': ('Python/3.11',)}, '', []),
        ({'SciPy-bundle/1': ('Python/3.11',)}, '', ['SciPy-bundle/1']),
    ],
)
def test_it_is_of_the_same_generation_and_replaces_nothing(loads, declared, expected):
    wanted = [WantedPackage('plot', 'plot', SpecifierSet(declared))]
    helpers = choose_test_dependencies(wanted, Offer(loads), SiteModule('toy/1', '', ('toy/1',)), LOADED, ())
    assert [helper.provider.module.name for helper in helpers] == expected


def test_dependents_in_a_hierarchy_are_those_of_the_same_branch(tmp_path):
    files = {}
    for version in ('12', '13'):
        branch = f'Compiler/GCCcore/{version}'
        files[f'Core/GCCcore/{version}'] = f'#%Module\nmodule use "{tmp_path}/{branch}"'
        files[f'{branch}/lib/1'] = '#%Module'
        files[f'{branch}/tcl/1'] = '#%Module\nif { ![ is-loaded lib/1 ] } {\n    module load lib/1\n}'
        files[f'{branch}/lua/1.lua'] = 'depends_on("tcl/1")'
    modules = site_modules([str(write(tmp_path, files) / 'Core')], {})
    lib = [module for module in modules if module.name == 'Compiler/GCCcore/13/lib/1']
    names = [module.name for module in ModuleGraph(modules).dependents(lib)]
    assert names == ['Compiler/GCCcore/13/lua/1', 'Compiler/GCCcore/13/tcl/1']
