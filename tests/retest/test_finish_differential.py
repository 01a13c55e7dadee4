"""`finish` against a clean build, for a bundle, options of eb, a site's hooks and an edit that are drawn at random."""

import random
import shutil
from dataclasses import dataclass, field

import pytest

from support import PYTHON, XDIST, easyconfig, sdist, seeds, write

SITE_PACKAGES = '%(installdir)s/lib/python3.11/site-packages'
BAD_TESTS = {
    'fails': 'assert 0',
    'changes an earlier extension': 'import early; open(early.__file__, "a").write("# spoilt"); assert 0',
    'adds a file': 'import early; open(early.__file__ + ".left", "w"); assert 0',
    'removes a file of the component': 'import part; os.remove(part.__file__); assert 0',
    'crashes': 'os.abort()',
}
OPTIONS = [
    {'module-syntax': 'Tcl'},
    {'installpath-modules': 'other-modules'},
    {'group-writable-installdir': True},
    {'try-amend': 'modloadmsg=say "hello"'},
    {'optarch': 'GCC:march=x86-64;Intel:xHost'},
    {'umask': '002'},
    {'hidden': True},
    {'prefer-python-search-path': 'EBPYTHONPREFIXES', 'generate-devel-module': True},
    {'modules-footer': 'footer.txt'},
    {'set-default-module': True},
    {'read-only-installdir': True},
]
HOOKS = [
    "def post_prepare_hook(self, *a, **k): self.cfg['modextravars'] = {**self.cfg['modextravars'], 'PREPARED': '1'}",
    "def pre_configure_hook(self, *a, **k): self.cfg.update('postinstallcmds', ['mkdir %(installdir)s/configured'])",
    "def post_install_hook(self, *a, **k): open(self.installdir + '/installed', 'a').write(self.name)",
    "def pre_single_extension_hook(ext, *a, **k): open(ext.installdir + '/before', 'a').write(ext.name)",
    "def post_single_extension_hook(ext, *a, **k): ext.master.cfg.update('description', ext.name)",
    "def module_write_hook(self, path, text, *a, **k): return text + '\\n'",
]


@dataclass
class Bundle:
    """The parameters of an easyconfig with the extensions early, toy and late. The tests of toy fail."""

    top: dict
    extensions: dict
    component: dict = field(default_factory=dict)

    def save(self, folder):
        extensions = [(name, '1.0', options) for name, options in self.extensions.items()]
        components = [('part', '1.0', self.component)] if self.component else None
        return easyconfig(folder, 'toy', exts_list=extensions, components=components, **self.top)


def quickly_installed(name, first='true'):
    """Options with which a package is copied into place, as pip takes most of a small build's time.

    It also notes which other packages it has found there, so that a stale build shows.
    """
    look = f'ls {SITE_PACKAGES} >%(installdir)s/found-by-{name}'
    return {'preinstallopts': f'{first} && {look} && cp -r {name} {SITE_PACKAGES} # ', 'download_dep_fail': True}


def draw_bundle(rng, site):
    has_component, is_ours = rng.random() < 0.7, rng.random() < 0.5
    bad = rng.choice([body for body in BAD_TESTS.values() if has_component or 'part' not in body])
    for name in ('part', 'early', 'late', 'new'):
        sdist(site.sources, name, {'tests/test_own.py': 'def test_own(): pass\n'})
    sdist(site.sources, 'toy', {'tests/test_a.py': f'import os\ndef test_ok(): pass\ndef test_bad(): {bad}\n'})
    top = {'easyblock': 'PytestBundle' if is_ours else 'PythonBundle', 'sanity_pip_check': False}
    top.update(dependencies=[PYTHON], builddependencies=[XDIST])
    bundle = Bundle(top, {name: quickly_installed(name) for name in ('early', 'toy', 'late')})
    if has_component:
        bundle.component = {'sources': ['part-1.0.tar.gz'], 'start_dir': 'part-1.0', **quickly_installed('part')}
    early, toy = bundle.extensions['early'], bundle.extensions['toy']
    toy['runtest'] = rng.choice(['pytest tests', 'pytest tests | tee log', 'pytest tests || true'])
    toy['pretestopts'] = rng.choice(['', 'mkdir %(builddir)s/home && ', 'mkdir here && '])
    if rng.random() < 0.3:
        early['runtest'] = 'pytest tests'
    if rng.random() < 0.15:
        early.update(quickly_installed('early', 'echo Collecting dep'))
    if rng.random() < 0.3:
        top['postinstallcmds'] = [f'echo "# done" >>{SITE_PACKAGES}/early/__init__.py']
    return bundle


def mend(bundle, rng):
    """Leave out the failing test, in one of the places where a test parameter may stand."""
    toy, deselect = bundle.extensions['toy'], '--deselect tests/test_a.py::test_bad'
    place = rng.choice(['runtest', 'testopts', 'top', 'defaults', 'no command', 'skipped step'])
    if place in ('testopts', 'top', 'defaults'):
        toy['runtest'] = 'pytest tests'
    if place == 'runtest':
        toy['runtest'] = toy['runtest'].replace('tests', f'tests {deselect}')
    elif place == 'testopts':
        toy['testopts'] = deselect
    elif place == 'top':
        bundle.top['testopts'] = deselect
    elif place == 'defaults':
        bundle.top['exts_default_options'] = {'testopts': deselect}
    elif place == 'no command':
        del toy['runtest']
    else:
        toy['skipsteps'] = ['test']


def insert_extension(bundle):
    bundle.extensions = {'new': quickly_installed('new'), **bundle.extensions}


def swap_extensions(bundle):
    bundle.extensions = {'late': bundle.extensions['late'], **bundle.extensions}


EDITS = [
    lambda bundle: None,
    insert_extension,
    swap_extensions,
    lambda bundle: bundle.extensions.pop('late'),
    lambda bundle: bundle.extensions['early'].update(quickly_installed('early', 'echo 1 >>early/__init__.py')),
    lambda bundle: bundle.extensions['early'].update(runtest='pytest tests -k nothing'),
    lambda bundle: bundle.extensions['early'].update(runtest='pytest -v tests'),
    lambda bundle: bundle.component and bundle.component.update(runtest='pytest tests'),
    lambda bundle: bundle.top.update(description='edited', postinstallcmds=['touch %(installdir)s/edited']),
    lambda bundle: bundle.top.update(sanity_check_commands=['test -d %(builddir)s/early']),
    lambda bundle: bundle.top.update(dependencies=[PYTHON, ('absl-py', '2.4.0', '-pypi')]),
]


def draw_configuration(rng, site, needs_hooks):
    """Returns the arguments and the variables for eb. Each option stands there, or in a configuration file."""
    options = {name: value for drawn in rng.sample(OPTIONS, 3) for name, value in drawn.items()}
    hooks = rng.sample(HOOKS, rng.randint(0, 4))
    if needs_hooks and rng.random() < 0.5:
        hooks.insert(0, 'from eb_testdeps.eb.hooks import *')
    elif needs_hooks:
        options['use-entrypoints'] = True
    if hooks:
        options['hooks'] = 'site_hooks.py'
    arguments, variables, lines = [], {'EASYBUILD_CONFIGFILES': site.folder / 'eb.cfg'}, ['[config]']
    for name, value in options.items():
        place = rng.choice(['argument', 'variable', 'file'])
        if place == 'argument':
            arguments.append(f'--{name}' if value is True else f'--{name}={value}')
        elif place == 'variable':
            variables[f'EASYBUILD_{name.upper().replace("-", "_")}'] = 1 if value is True else value
        else:
            lines.append(f'{name} = {value}')
    write(site.folder, {'eb.cfg': '\n'.join(lines), 'site_hooks.py': '\n'.join(hooks), 'footer.txt': '\n\n'})
    return arguments, variables


def installed(site):
    """The content and mode of each installed file and module file. Of EasyBuild's own, the records' names count."""
    files = {}
    for top in ('prefix/software', 'prefix/modules', 'other-modules'):
        for path in (site.folder / top).rglob('*'):
            name = str(path.relative_to(site.folder))
            if path.name.startswith('testdeps-report'):
                files[name] = None
            elif path.is_file() and not {'__pycache__', 'easybuild', '.locks'} & set(path.parts):
                files[name] = path.read_bytes(), oct(path.stat().st_mode)
    return files


def modules_among(files):
    return [name for name in files if 'modules/' in name]


@pytest.mark.parametrize('seed', seeds(in_ci=1, in_all=200))
def test_finish_and_a_clean_build_agree_in_verdict_files_and_module(site, seed):
    site.with_sanity_check()
    rng = random.Random(seed)
    bundle = draw_bundle(rng, site)
    arguments, variables = draw_configuration(rng, site, needs_hooks=bundle.top['easyblock'] == 'PythonBundle')
    path = bundle.save(site.recipes)
    red = site.eb(path, *arguments, env=variables)
    assert 'to learn why they fail' in red.out, red.text
    if rng.random() < 0.85:
        mend(bundle, rng)
    rng.choice(EDITS)(bundle)
    bundle.save(site.recipes)

    finished = site.cli('finish', path)
    by_finish = installed(site)
    for folder in ('prefix', 'other-modules'):
        shutil.rmtree(site.folder / folder, ignore_errors=True)
    clean = site.eb(path, *arguments, env=variables)

    assert 'cannot be finished' not in finished.text
    assert (finished.status == 0) == (clean.status == 0), finished.text + clean.text
    if clean.status == 0:
        assert by_finish == installed(site)
    else:
        assert modules_among(by_finish) == []
