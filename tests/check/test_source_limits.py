"""A Python file past a limit is named, and hides no other."""

import pytest

from eb_testdeps.check.needs.gather import Suite, gather_needs
from eb_testdeps.shell.reader import read_command
from support import write

TOO_MUCH = {
    'larger than the limit of 4 MiB': '#' * (5 << 20),
    'more than 200,000 statements': 'x;' * 200_001,
    'more than 10,000 imports': 'from a import ' + 'b, ' * 10_000 + 'c',
    'imports of more than 1,000 packages': ''.join(f'import m{number}\n' for number in range(1001)),
}


@pytest.mark.parametrize('reason', TOO_MUCH)
def test_it_is_refused_by_name(tmp_path, reason):
    root = str(write(tmp_path, {'test_large.py': TOO_MUCH[reason], 'test_small.py': 'import absent'}))
    needs = gather_needs(Suite('toy', root, read_command('pytest', root, {}), {}))
    assert [each.message for each in needs.findings] == [f'test_large.py: {reason}; its imports are not checked']
    assert {need.name for need in needs.imports} == {'pytest', 'absent'}
