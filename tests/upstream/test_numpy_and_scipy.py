"""The test steps of EasyBuild's own easyblocks for numpy and scipy, through `spin test` and `dev.py`.

Compiling both takes an hour. So each source gets a meson.build that installs the files of its wheel, and of those only
some folders of tests. The easyblocks, the runners and the tests are the real ones.
"""

import re
import shutil
import tarfile
import zipfile
from collections import Counter

import pytest

from eb_testdeps import load_record
from eb_testdeps.check.fetch.index import open_index
from support import UPSTREAM
from upstream.bed import Bed, counts_in_summary

pytestmark = [pytest.mark.slow, pytest.mark.upstream]
RECIPE = 'SciPy-bundle-2025.07-gfbf-2025b'
PYTHON = '3.13.5'
VERSIONS = {'numpy': '2.3.2', 'scipy': '1.16.1'}
TESTED_FOLDERS = {'numpy': ('fft', 'ma', 'polynomial'), 'scipy': ('cluster', 'constants', 'fftpack')}
MESON_BUILD = """project('{name}', version: '{version}')
site_packages = import('python').find_installation(pure: false).get_install_dir()
install_subdir('wheel/{name}', install_dir: site_packages, install_tag: 'python-runtime')
install_subdir('wheel/{name}.libs', install_dir: site_packages, install_tag: 'python-runtime')
"""


def pack_with_wheel(name, version, folder):
    with open_index(PYTHON) as index:
        files = [file for file in index.files(name) if str(file.version) == version]
        source = next(file for file in files if not file.is_wheel)
        wheel = next(file for file in files if re.search(r'cp313-cp313-manylinux.*x86_64', file.name))
        with tarfile.open(index.download(source)) as archive:
            archive.extractall(folder)
        root = folder / f'{name}-{version}'
        with zipfile.ZipFile(index.download(wheel)) as archive:
            archive.extractall(root / 'wheel')
    for tests in list(root.glob(f'wheel/{name}/**/tests')):
        if tests.parent.name not in TESTED_FOLDERS[name]:
            for path in tests.rglob('test_*.py'):
                path.unlink()
    (root / 'meson.build').write_text(MESON_BUILD.format(name=name, version=version))
    with tarfile.open(f'{root}.tar.gz', 'w:gz', compresslevel=1) as archive:
        archive.add(root, root.name)
    shutil.rmtree(root)


def test_each_test_is_counted_as_their_runners_count_it(tmp_path, work):
    for name, version in VERSIONS.items():
        pack_with_wheel(name, version, tmp_path)
    text = (UPSTREAM / f's/SciPy-bundle/{RECIPE}.eb').read_text()
    (tmp_path / f'{RECIPE}.eb').write_text(f'{text}exts_list = {list(VERSIONS.items())}\n')
    bed = Bed(tmp_path, work, tmp_path / RECIPE)

    # The sanity check asks for FlexiBLAS, and the wheels have OpenBLAS.
    result, log = bed.build('hooks', '--use-entrypoints', '--skip-sanity-check')

    assert result.status == 0, result.text
    assert 'warning:' not in result.out
    summaries = dict.fromkeys(re.findall(r'^=+ (\d+ passed.*) in [\d.]+s', log.read_text(), re.M))
    assert len(summaries) == len(VERSIONS)
    records = {record.name: record for record in map(load_record, log.parent.glob('testdeps-report*.json'))}
    for name, summary in zip(VERSIONS, summaries):
        assert records[name].is_green
        assert Counter(test.outcome for test in records[name].tests) == counts_in_summary(summary)
