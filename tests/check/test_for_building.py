"""What a project needs for being built."""

import pytest

from eb_testdeps.check.needs.declared.for_building import build_needs
from support import write


@pytest.mark.parametrize(
    ('name', 'text'),
    [
        ('pyproject.toml', '[build-system]\nrequires = ["My_Lib>=1", "other"]\n[project]\ndependencies = ["no"]\n'),
        ('x/setup.cfg', '[options]\nsetup_requires =\n  my-lib>=1\n  other\ntests_require = no\n'),
        ('x/setup.cfg', '[options]\nsetup_requires = my-lib; other\n'),
        ('x/y/setup.py', 'def f():\n    import my_lib.x\nsetup(setup_requires=["other<2"], tests_require=["no"])\n'),
    ],
)
def test_each_packaging_file_tells_it(tmp_path, name, text):
    write(tmp_path, {name: text, 'broken/pyproject.toml': '['})
    assert build_needs(tmp_path) == {'my-lib', 'other'}
