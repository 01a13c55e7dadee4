"""`failed-build/` is what commit 6aac75e stored of a bundle whose tests failed. Only its paths are changed."""

import json
import shutil
from pathlib import Path

from support import sdist

STORED = Path(__file__).with_name('failed-build')


def test_it_can_be_tested_and_finish_says_why_it_must_be_built_again(site):
    sdist(site.sources, 'early', {})
    files = {'tests/test_a.py': 'import early, os\ndef test_a(): assert not os.getenv("BREAK")\n'}
    path = site.bundle(files, 'toy', {'easyblock': 'PytestPackage', 'test_paths': ['tests']}, before=[('early', '1.0')])
    site.eb(path, env={'BREAK': '1'})
    (folder,) = site.folder.glob('prefix/build/*/*/*/.eb-testdeps')
    installation = json.loads((folder / 'build.json').read_text())['test_installation']
    for name in ('configuration.json', 'source-files.json'):
        (folder / name).unlink()
    for file in STORED.iterdir():
        text = file.read_text().replace('"/site/', f'"{site.folder}/').replace(':/site/', f':{site.folder}/')
        (folder / file.name).write_text(text.replace(':/stack/', f':{site.stack}/'))
    shutil.copytree(installation, json.loads((folder / 'build.json').read_text())['test_installation'])

    tested = site.cli('test', 'toy/1.0')
    finished = site.cli('finish', path)

    assert tested.out.startswith('toy tests passed: 1 passed [on a failed build'), tested.text
    assert "did not store EasyBuild's whole configuration" in finished.err
