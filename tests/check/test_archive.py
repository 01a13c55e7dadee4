import io
import os
import tarfile
import zipfile

import pytest

from eb_testdeps.check.needs import archive
from eb_testdeps.support.errors import InputError


def tar(path, members):
    with tarfile.open(path, 'w:gz') as file:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b''
            info.size = len(content)
            file.addfile(info, io.BytesIO(content))
    return str(path)


@pytest.mark.parametrize('name', ['../escaped', 'top/../../escaped', '/tmp/escaped'])
def test_a_path_that_escapes_is_refused(tmp_path, name):
    with zipfile.ZipFile(tmp_path / 'a.zip', 'w') as file:
        file.writestr(name, 'x')
    for path in (tar(tmp_path / 'a.tgz', {name: b'x'}), str(tmp_path / 'a.zip')):
        with pytest.raises(InputError, match=f'{path}: the path .* escapes'):
            archive.unpack(path, str(tmp_path / 'out'))


def test_nothing_is_written_through_a_link(tmp_path):
    (tmp_path / 'outside').mkdir()
    members = {
        'top/link': str(tmp_path / 'outside'),
        'top/link/file': b'x',
        'top/a.py': b'a',
        'top/b.py': 'a.py',
        'top/c': '/etc',
    }
    top = archive.unpack(tar(tmp_path / 'a.tgz', members), str(tmp_path / 'out'))
    assert not os.listdir(tmp_path / 'outside') and sorted(os.listdir(top)) == ['a.py', 'b.py', 'link']


def test_limits_and_damage(tmp_path, monkeypatch):
    path = tar(tmp_path / 'a.tgz', {'a': os.urandom(5000), 'b': os.urandom(5000)})
    (tmp_path / 'cut.tgz').write_bytes((tmp_path / 'a.tgz').read_bytes()[:3000])
    with pytest.raises(InputError, match='cut.tgz: '):
        archive.unpack(str(tmp_path / 'cut.tgz'), str(tmp_path / 'one'))
    monkeypatch.setattr(archive, 'MAX_UNPACKED_BYTES', 6000)
    with pytest.raises(InputError, match='unpacks to more than the limit'):
        archive.unpack(path, str(tmp_path / 'two'))
    assert os.listdir(tmp_path / 'two') == ['a']


def test_a_zip_keeps_its_executable_bits(tmp_path):
    with zipfile.ZipFile(tmp_path / 'a.zip', 'w') as file:
        for name, mode in (('run.sh', 0o755), ('data', 0o644)):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            file.writestr(entry, 'x')
    top = archive.unpack(str(tmp_path / 'a.zip'), str(tmp_path / 'out'))
    assert [name for name in os.listdir(top) if os.stat(f'{top}/{name}').st_mode & 0o100] == ['run.sh']
