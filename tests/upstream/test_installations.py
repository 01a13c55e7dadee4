"""What the check says of an installation, against real builds: upstream's easyconfigs less one entry, and new ones."""

import ast
import sys
from pathlib import Path

import pytest

from support import UPSTREAM, succeed
from upstream.bed import Bed

pytestmark = [pytest.mark.slow, pytest.mark.upstream]
#: Of the mutants of `make benchmark ARGS=mutation`: each easyconfig, and the entry that is taken out.
MUTANTS = [
    ('archspec-0.2.5-GCCcore-14.3.0', 'poetry'),
    ('logomaker-0.8.7-gfbf-2024a', 'hatchling'),
    ('opt-einsum-3.4.0-GCCcore-14.2.0', 'hatchling'),
    ('ml-collections-1.1.0-foss-2025a', 'PyYAML'),
    ('numdifftools-0.9.41-gfbf-2025a', 'SciPy-bundle'),
    ('pyperf-2.7.0-GCCcore-12.3.0', 'psutil'),
    ('python-slugify-8.0.4-GCCcore-14.2.0', 'text-unidecode'),
    ('HTTPX-0.28.1-GCCcore-15.2.0', 'httpcore'),
    ('openpyxl-3.1.5-GCCcore-14.2.0', 'et_xmlfile'),
    ('virtualenv-20.23.1-GCCcore-12.3.0', 'filelock'),
]
BARE_EASYCONFIG = """easyblock = 'PythonPackage'

name = {name!r}
version = {version!r}

homepage = 'https://example.org'
description = "A package that upstream has no easyconfig for"

toolchain = {{'name': 'GCCcore', 'version': '14.3.0'}}

sources = [SOURCE_TAR_GZ]

builddependencies = [('binutils', '2.44')]
dependencies = [('Python', '3.13.5')]

moduleclass = 'tools'
"""


def upstreams_file(recipe):
    return next(UPSTREAM.glob(f'?/*/{recipe}.eb'))


def without_entry(text, name):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Tuple) and getattr(node.elts[0], 'value', None) == name:
            entry = ast.get_source_segment(text, node)
            return text.replace(f'    {entry},\n', '').replace(entry, '')
    raise LookupError(name)


def complete(bed, path, *options):
    result = bed.run('eb-testdeps', 'check', path, '--fix', '--fetch', '--write', *options)
    assert result.status == 0, result.text


@pytest.mark.parametrize(('recipe', 'entry'), MUTANTS)
def test_an_easyconfig_less_one_entry_is_stopped_and_mended_and_the_whole_one_is_not_stopped(
    tmp_path, work, recipe, entry
):
    bed = Bed(tmp_path, work, recipe)
    whole, _ = bed.build('whole', '--use-entrypoints')
    assert whole.status == 0, whole.text
    assert 'testdeps' not in whole.text

    mutant = tmp_path / f'{recipe}.eb'  # eb takes the file in its working folder
    mutant.write_text(without_entry(upstreams_file(recipe).read_text(), entry))
    stock, _ = bed.build('mutant')
    assert stock.status != 0

    stopped, _ = bed.build('stopped', '--use-entrypoints')
    assert stopped.status != 0
    assert entry in stopped.text.partition('  fix: ')[2]
    assert 'building...' not in stopped.out

    complete(bed, mutant)
    mended, _ = bed.build('mended')
    assert mended.status == 0, mended.text


@pytest.mark.parametrize(
    ('name', 'version', 'backend', 'least_extensions'),
    [('bump-my-version', '1.8.8', 'hatchling', 5), ('copier', '9.19.1', 'hatchling', 2), ('sqlfluff', '4.5.0', '', 1)],
)
def test_one_check_and_one_eb_build_a_new_package(tmp_path, work, name, version, backend, least_extensions):
    path = tmp_path / f'{name}-{version}-GCCcore-14.3.0.eb'
    path.write_text(BARE_EASYCONFIG.format(name=name, version=version))
    bed = Bed(tmp_path, work, 'archspec-0.2.5-GCCcore-14.3.0')  # any of that generation

    complete(bed, path)

    assert backend in path.read_text()
    assert path.read_text().count("'checksums'") > least_extensions
    assert bed.run('eb', '--check-contrib', path).status == 0
    built, _ = Bed(tmp_path, work, tmp_path / path.stem).build('new')
    assert built.status == 0, built.text


def test_a_version_bump_is_one_check(tmp_path, work):
    old = tmp_path / 'laspy-2.6.1-foss-2025a.eb'
    old.write_text(upstreams_file(old.stem).read_text())
    bed = Bed(tmp_path, work, old.stem)
    succeed(sys.executable, '-m', 'pip', 'download', '--no-deps', '--no-binary=laspy', 'laspy==2.7.0', cwd=tmp_path)

    complete(bed, old, '--source=laspy-2.7.0.tar.gz')

    new = Path(tmp_path, 'laspy-2.7.0-foss-2025a')
    assert "('hatchling', '1.27.0')" in Path(f'{new}.eb').read_text()
    built, _ = Bed(tmp_path, work, new).build('bumped', '--use-entrypoints')
    assert built.status == 0, built.text
