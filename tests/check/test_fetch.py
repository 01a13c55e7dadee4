"""`check --fix --fetch`, against a package index on this machine."""

import base64
import functools
import hashlib
import os
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from support import ABSL, PYTHON, Site, easyconfig, sdist, write

PASSWORD = 'correct-horse'


class Handler(SimpleHTTPRequestHandler):
    """A listing of folders is a simple index."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.headers['Authorization'] == 'Basic ' + base64.b64encode(f'admin:{PASSWORD}'.encode()).decode():
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *arguments):
        pass


class Index(HTTPServer):
    def __init__(self, folder):
        super().__init__(('127.0.0.1', 0), functools.partial(Handler, directory=folder))
        self.folder = folder
        self.requests = []
        self.url = f'http://admin:{PASSWORD}@127.0.0.1:{self.server_port}'

    def release(self, name, version='1.0', requires=(), module=None, more='', backend='flit_core.buildapi', files=None):
        text = f"""
            [build-system]
            build-backend = "{backend}"
            requires = []
            [tool.flit.module]
            name = "{module or name.replace('-', '_')}"
            [project]
            name = "{name}"
            version = "{version}"
            description = ""
            dependencies = {list(requires)}
            {more}
            """
        files = {'pyproject.toml': text, **(files or {})}
        return sdist(self.folder / name, module or name, files, version).rename(
            self.folder / name / f'{name.replace("-", "_")}-{version}.tar.gz'
        )


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / 'index') as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bare_site(tmp_path):
    return Site(tmp_path, tmp_path / 'no-stack')


def fix(site, url, recipe, *options):
    pip = {name: None for name in os.environ if name.startswith('PIP_')}
    pip.update(PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=url, PIP_RETRIES=0, no_proxy='127.0.0.1')
    return site.cli('check', recipe, '--fix', *options, env=pip)


def bare_recipe(site, name='toy', **parameters):
    return easyconfig(site.recipes, name, **{'easyblock': 'PythonPackage', 'dependencies': [PYTHON], **parameters})


def parameters_of(path):
    parameters = {}
    exec(path.read_text(), parameters)
    return parameters


def extensions_of(path):
    return [entry[:2] for entry in parameters_of(path)['exts_list']]


def test_a_recipe_with_only_python_is_completed_and_builds_without_us(site, index):
    index.release('toy', requires=['my-lib[fast]', 'absent; os_name == "nt"'])
    index.release('my-lib', '3.0', more='requires-python = ">=3.14"')
    index.release('my-lib', '2.0', requires=['absl-py>=3'])
    index.release('my-lib', '1.0', ['absl-py'], 'other_name', 'optional-dependencies = {fast = ["speed"]}')
    index.release('speed')
    recipe = bare_recipe(site, sanity_check_commands=['python -c "import other_name, speed"'])

    result = fix(site, index.url, recipe, '--fetch', '--write')

    assert result.status == 0, result.text
    assert extensions_of(recipe) == [('my_lib', '1.0'), ('speed', '1.0'), ('toy', '1.0')]
    assert parameters_of(recipe)['dependencies'] == [PYTHON, ABSL]
    assert PASSWORD not in result.text + recipe.read_text()
    built = site.with_sanity_check().eb(recipe, '--enforce-checksums', env={'EB_TESTDEPS_MODE': 'off'})
    assert built.status == 0, built.text


def test_no_release_is_chosen_whose_classifiers_the_backend_would_refuse(bare_site, index):
    known = {'trove_classifiers/__init__.py': 'classifiers = ["Topic :: Old"]'}
    index.release('trove-classifiers', '2023.5.24', files=known)
    index.release('lib', '1.0', backend='hatchling.build', more='classifiers = ["Topic :: Old", "Private :: Ours"]')
    index.release('lib', '2.0', backend='hatchling.build', more='classifiers = ["Topic :: New"]')
    index.release('toy', requires=['lib'])
    extensions = [('trove-classifiers', '2023.05.24'), ('hatchling', '1.0')]
    easyconfig(bare_site.recipes, 'hatchling', easyblock='PythonBundle', dependencies=[PYTHON], exts_list=extensions)
    recipe = bare_recipe(bare_site)

    fix(bare_site, index.url, recipe, '--fetch', '--write')

    assert extensions_of(recipe) == [('lib', '1.0'), ('toy', '1.0')]

    index.release('strict', requires=['lib>=2'])
    result = fix(bare_site, index.url, bare_recipe(bare_site, 'strict'), '--fetch')

    assert "lib has a classifier that the generation's trove-classifiers does not know" in result.text


def test_nothing_is_downloaded_without_fetch_and_nothing_kept_without_write(bare_site, index):
    index.release('lib')
    recipe = bare_site.package({'pyproject.toml': '[project]\ndependencies = ["lib"]'}, sanity_pip_check=None)
    before = recipe.read_text()

    assert 'check --fix --fetch' in fix(bare_site, index.url, recipe, '--write').text
    assert not index.requests

    assert "+    ('lib', '1.0', {" in fix(bare_site, index.url, recipe, '--fetch').out
    assert recipe.read_text() == before
    assert not list(bare_site.sources.rglob('lib-*'))


def test_a_computed_requirement_is_added_and_an_undecided_one_is_shown(bare_site, index):
    index.release('lib')
    files = {
        'pyproject.toml': '',
        'setup.py': 'setup(install_requires=read() + (["maybe"] if old else []))',
        'PKG-INFO': 'Name: toy\nRequires-Dist: lib\nRequires-Dist: maybe\n',
    }
    recipe = bare_site.package(files, easyblock='PythonPackage', sanity_pip_check=None)

    result = fix(bare_site, index.url, recipe, '--fetch', '--write')

    assert extensions_of(recipe) == [('lib', '1.0'), ('toy', '1.0')]
    assert 'toy requires maybe' in result.err


def test_a_source_that_is_absent_or_unreadable_is_not_passed_off_as_sound(bare_site):
    absent = bare_recipe(bare_site, 'lib', sources=['lib-1.0.tar.gz'])
    unreadable = bare_site.package({'pyproject.toml': '```toml'}, easyblock='PythonPackage')

    assert 'for want of the source lib-1.0.tar.gz' in bare_site.cli('check', absent, '--fix').err
    assert 'not checked: pyproject.toml' in bare_site.cli('check', unreadable, '--fix').err


def test_a_name_that_is_guessed_or_meant_for_a_url_is_never_fetched(bare_site, index):
    index.release('lib')
    files = {'setup.py': 'import guessed'}
    requires = ['lib', 'private @ https://example.org/private.zip']
    index.release('toy', requires=requires, backend='setuptools.build_meta', files=files)

    result = fix(bare_site, index.url, bare_recipe(bare_site), '--fetch', '--write')

    assert (result.status, 'toy requires private' in result.err) == (1, True)
    assert {request.split('/')[1] for request in index.requests} == {'toy', 'lib'}


@pytest.mark.parametrize(('fault', 'cause'), [('closed', 'cannot be reached'), ('password', 'answers with status 401')])
def test_an_index_that_fails_is_a_clear_error_and_changes_nothing(bare_site, index, fault, cause):
    url = index.url.replace('admin', 'guest')
    if fault == 'closed':
        with Index(index.folder) as closed:
            url = closed.url
    recipe = bare_recipe(bare_site)
    before = recipe.read_text()

    result = fix(bare_site, url, recipe, '--fetch', '--write')

    assert result.status == 2
    assert cause in result.err
    assert PASSWORD not in result.text
    assert recipe.read_text() == before


def test_a_conflict_with_the_generation_is_named(bare_site, index):
    index.release('toy', requires=['lib'])
    index.release('lib', requires=['absl-py>=3'])

    result = fix(bare_site, index.url, bare_recipe(bare_site), '--fetch')

    assert 'lib 1.0 needs absl-py>=3, but the toolchain generation has absl-py 2.4.0' in result.err


def test_with_a_new_source_it_is_the_whole_version_bump(bare_site, index):
    archives = [index.release('lib'), index.release('toy', requires=['lib'])]
    index.release('lib', '2.0', requires=['new'])
    index.release('new')
    new_source = index.release('toy', '1.1', requires=['lib>=2'])
    lib, toy = [hashlib.sha256(path.read_bytes()).hexdigest() for path in archives]
    old = bare_recipe(bare_site, easyblock='PythonBundle')
    entries = (
        f"('lib', '1.0', {{'checksums': [{{'lib-1.0.tar.gz': '{lib}'}}]}}), (name, version, {{'checksums': ['{toy}']}})"
    )
    text = f'{old.read_text()}exts_list = [{entries}]\n'
    old.write_text(text)

    result = fix(bare_site, index.url, old, '--source', new_source, '--fetch', '--write')

    assert result.status == 0, result.text
    assert old.read_text() == text
    new = old.with_name('toy-1.1.eb')
    assert extensions_of(new) == [('new', '1.0'), ('lib', '2.0'), ('toy', '1.1')]
    for name, version, options in parameters_of(new)['exts_list']:
        file = bare_site.sources / f't/toy/{name}-{version}.tar.gz'
        checksum = hashlib.sha256(file.read_bytes()).hexdigest()
        assert options['checksums'] in ([checksum], [{file.name: checksum}])


def test_a_bump_replaces_an_md5_checksum(bare_site, index):
    new_source = index.release('toy', '1.1')
    old = bare_recipe(bare_site, sources=['toy-%(version)s.tar.gz'], checksums=['0' * 32])

    fix(bare_site, index.url, old, '--source', new_source, '--fetch', '--write')

    checksum = hashlib.sha256(new_source.read_bytes()).hexdigest()
    assert parameters_of(old.with_name('toy-1.1.eb'))['checksums'] == [checksum]


def test_a_bump_leaves_the_checksums_of_other_files_in_the_same_dictionary(bare_site, index):
    new_source = index.release('toy', '1.1')
    checksums = [{'toy-arm.tar.gz': '1' * 64, 'toy-1.0.tar.gz': '0' * 64}]
    old = bare_recipe(bare_site, sources=['toy-%(version)s.tar.gz'], checksums=checksums)

    fix(bare_site, index.url, old, '--source', new_source, '--fetch', '--write')

    checksum = hashlib.sha256(new_source.read_bytes()).hexdigest()
    new = parameters_of(old.with_name('toy-1.1.eb'))
    assert new['checksums'] == [{'toy-arm.tar.gz': '1' * 64, 'toy-1.1.tar.gz': checksum}]


def test_a_bump_names_a_further_source_whose_checksum_it_cannot_know(bare_site, index):
    new_source = index.release('toy', '1.1')
    sources = ['toy-%(version)s.tar.gz', 'data-%(version)s.tar.gz', 'tools.tar.gz']
    old = bare_recipe(bare_site, sources=sources, checksums=[digit * 64 for digit in '012'])

    result = fix(bare_site, index.url, old, '--source', new_source, '--fetch', '--write')

    assert 'data-1.1.tar.gz still has the checksum of the earlier version' in result.text
    assert 'tools.tar.gz still' not in result.text


@pytest.mark.parametrize('other_patches', [[], ['outdated.patch']])
def test_a_bump_drops_a_patch_that_the_release_has_and_sees_past_one_that_fails(bare_site, index, other_patches):
    new_source = index.release('toy', '1.1', requires=['absl-py'], files={'toy/a.py': 'new\n'})
    patch = '--- a/toy/a.py\n+++ b/toy/a.py\n@@ -1 +1 @@\n-old\n+{}\n'
    write(bare_site.recipes, {'merged.patch': patch.format('new'), 'outdated.patch': patch.format('other')})
    patches = ['merged.patch', *other_patches]
    checksums = [digit * 64 for digit in '012'[: 1 + len(patches)]]
    old = bare_recipe(bare_site, sources=['toy-%(version)s.tar.gz'], patches=patches, checksums=checksums)

    result = fix(bare_site, index.url, old, '--source', new_source, '--fetch', '--write')

    new = parameters_of(old.with_name('toy-1.1.eb'))
    assert new.get('patches') == (other_patches or None)
    assert new['checksums'][1:] == checksums[2:]
    assert ABSL in new['dependencies']
    assert ('outdated.patch does not apply' in result.text) == bool(other_patches)


def test_a_bump_keeps_a_patch_that_the_release_has_only_in_part_or_in_another_place(bare_site, index):
    files = {
        'toy/a.py': 'new\n',
        'toy/b.py': 'old\n',
        'toy/c.py': '\n@fast\ntest_a\none\n\n@skip\n@slow\ntest_b\ntwo\n',
    }
    new_source = index.release('toy', '1.1', files=files)
    change = '--- a/toy/{0}\n+++ b/toy/{0}\n@@ -1 +1 @@\n-old\n+new\n'
    skip = '--- a/toy/c.py\n+++ b/toy/c.py\n@@ -1,6 +1,7 @@\n a\n b\n \n+@skip\n @slow\n test_a\n one\n'
    patches = {'half.patch': change.format('a.py') + change.format('b.py'), 'skip.patch': skip}
    write(bare_site.recipes, patches)
    old = bare_recipe(bare_site, sources=['toy-%(version)s.tar.gz'], patches=list(patches))

    fix(bare_site, index.url, old, '--source', new_source, '--fetch', '--write')

    assert parameters_of(old.with_name('toy-1.1.eb'))['patches'] == list(patches)


def test_a_bump_only_names_a_merged_patch_in_a_list_that_is_computed(bare_site, index):
    new_source = index.release('toy', '1.1', files={'toy/a.py': 'new\n', 'toy/b.py': 'old\n'})
    change = '--- a/toy/{0}\n+++ b/toy/{0}\n@@ -1 +1 @@\n-old\n+new\n'
    write(bare_site.recipes, {'merged.patch': change.format('a.py'), 'needed.patch': change.format('b.py')})
    old = bare_recipe(bare_site, sources=['toy-%(version)s.tar.gz'], patches=['merged.patch'])
    old.write_text(f"{old.read_text()}patches += ['needed.patch']\n")

    result = fix(bare_site, index.url, old, '--source', new_source, '--fetch', '--write')

    assert parameters_of(old.with_name('toy-1.1.eb'))['patches'] == ['merged.patch', 'needed.patch']
    assert 'merged.patch does not apply, because the source has its changes already' in result.text


def test_a_download_that_lacks_the_stated_checksum_is_refused(bare_site, index):
    index.release('toy')
    recipe = bare_recipe(bare_site, sources=['toy-1.0.tar.gz'], checksums=['0' * 64])

    result = fix(bare_site, index.url, recipe, '--fetch', '--write')

    assert 'does not have the checksum that is stated' in result.err
    assert not list(bare_site.sources.rglob('toy-*'))


def test_a_source_with_a_download_filename_is_fetched_and_kept(bare_site, index):
    index.release('toy')
    sources = [{'download_filename': 'toy-%(version)s.tar.gz', 'filename': 'renamed.tar.gz'}]
    recipe = bare_recipe(bare_site, sources=sources)

    fix(bare_site, index.url, recipe, '--fetch', '--write')

    assert parameters_of(recipe)['sources'] == sources
    assert (bare_site.sources / 't/toy/renamed.tar.gz').exists()


def test_further_sources_are_not_dropped_for_a_new_file_name(bare_site, index):
    index.release('toy')
    recipe = bare_recipe(bare_site, sources=['Toy-1.0.tar.gz', 'data.zip'])

    assert 'put that into `sources`' in fix(bare_site, index.url, recipe, '--fetch', '--write').err


def test_a_package_that_becomes_a_bundle_keeps_its_parameters_to_itself(bare_site, index):
    index.release('toy', requires=['lib'])
    index.release('lib')
    recipe = bare_recipe(bare_site, options={'modulename': 'toy.core'}, use_pip_editable=True)
    recipe.write_text(recipe.read_text() + "# why\ntestinstall = True\nruntest = 'true'\nruntest += ' && true'\n")

    assert fix(bare_site, index.url, recipe, '--fetch', '--write').status == 0

    parameters = parameters_of(recipe)
    options = parameters['exts_list'][-1][2]
    assert parameters.keys().isdisjoint(
        ['runtest', 'testinstall', 'options', 'sources', 'checksums', 'use_pip_editable']
    )
    assert (options['modulename'], options['runtest'], options['testinstall']) == ('toy.core', 'true && true', True)
    assert "# why\n        'testinstall'" in recipe.read_text()


def test_fix_moves_a_backend_before_the_extension_that_it_builds(bare_site):
    sdist(bare_site.sources, 'toy', {'pyproject.toml': '[build-system]\nbuild-backend = "maker"\nrequires = ["maker"]'})
    sdist(bare_site.sources, 'maker', {})
    recipe = bare_recipe(bare_site, easyblock='PythonBundle', exts_list=[('toy', '1.0'), ('maker', '1.0')])

    assert bare_site.cli('check', recipe, '--fix', '--write').status == 0

    assert extensions_of(recipe) == [('maker', '1.0'), ('toy', '1.0')]


@pytest.mark.parametrize(('requirement', 'expected'), [('lib', ['my-bundle']), ('lib>=2', ['lib', 'my-bundle'])])
def test_a_package_that_an_added_bundle_has_is_not_added_in_a_second_version(bare_site, index, requirement, expected):
    index.release('toy', requires=[requirement, 'other'])
    bare_recipe(bare_site, 'lib', version='2.0')
    bare_recipe(bare_site, 'my-bundle', easyblock='PythonBundle', exts_list=[('lib', '1.0'), ('other', '1.0')])
    recipe = bare_recipe(bare_site)

    result = fix(bare_site, index.url, recipe, '--fetch', '--write')

    assert result.status == 0, result.text
    assert sorted(name for name, *_ in parameters_of(recipe)['dependencies']) == ['Python', *expected]


@pytest.mark.parametrize(
    ('wheel', 'expected'), [('py3-none-any', [('zones', '1.0')]), ('cp311-cp311-manylinux1_x86_64', [])]
)
@pytest.mark.parametrize('needed', ['zones', 'lib'])
def test_only_a_pure_package_of_a_bundle_for_a_fuller_toolchain_is_repeated(bare_site, index, needed, wheel, expected):
    index.release('toy', requires=[needed])
    index.release('lib', requires=['zones'])
    index.release('zones', '1.0')
    index.release('zones', '2.0')
    write(index.folder, {f'zones/zones-1.0-{wheel}.whl': ''})
    bundle = {'easyblock': 'PythonBundle', 'toolchain': ('gfbf', '2023a'), 'exts_list': [('zones', '1.0')]}
    bare_recipe(bare_site, 'SciPy-bundle', **bundle)
    recipe = bare_recipe(bare_site, easyblock='PythonBundle', exts_list=[('toy', '1.0')])

    result = fix(bare_site, index.url, recipe, '--fetch', '--write')

    assert [entry for entry in extensions_of(recipe) if entry[0] == 'zones'] == expected, result.text
    assert result.status == (0 if expected else 1)
