"""What `test --all` costs for each module, beside loading it and starting pytest by hand."""

import os
import shutil

from measure import OURS, best, easyconfig, module_tool, pack, show, timed, with_modules

from eb_testdeps.retest.stack.reading import read_stack

MODULE = """#%Module
set root {root}
module load Python/3.11-pypi
setenv EBROOT{upper} $root
prepend-path PYTHONPATH $root/lib/python3.11/site-packages
"""


def _install(prefix, name):
    """A module as EasyBuild would leave it, whose source has one empty test. Building 220 would take 20 minutes."""
    root, source = prefix / f'software/{name}/1', prefix / f'unpacked/{name}-1'
    files = {
        root / f'easybuild/{name}-1.eb': easyconfig(name),
        root / f'lib/python3.11/site-packages/{name}.py': '',
        root / f'lib/python3.11/site-packages/{name}-1.dist-info/METADATA': f'Name: {name}\nVersion: 1\n',
        prefix / f'modules/all/{name}/1': MODULE.format(root=root, upper=name.upper()),
        source / 'tests/test_it.py': f'import {name}\ndef test_it(): pass\n',
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    pack(source, prefix)


def _measure(prefix, count, times):
    """Print the costs for a site of that many modules, and return ours and the peer's."""
    for number in range(count):
        _install(prefix, f'm{number}')
    path, results = f'{prefix}/modules/all:{os.environ["MODULEPATH"]}', prefix / 'results'
    env = {'EASYBUILD_PREFIX': prefix, 'EASYBUILD_SOURCEPATH': prefix, 'MODULEPATH': path}
    test = [*OURS, 'test', '--all', '--name=m[0-9]*', '--jobs=1']

    def by_hand():
        one = f'eval "$({module_tool()} bash load pytest m$n/1)" && cd {prefix}/unpacked/m$n-1 && pytest tests'
        return timed(['bash', '-ec', f'for n in $(seq 0 {count - 1}); do ({one}); done'], (0,), env=env)

    def test_all():
        shutil.rmtree(results, ignore_errors=True)
        return timed([*test, f'--output={results}'], (0,), env=env)

    ours, peer = best(times, test_all, by_hand)
    assert read_stack([results]).counts['passed'] == count
    show(f'test --all, {count} modules', ours, 'loading each and starting pytest', peer, 'under 3')
    show('  again, with nothing changed', timed([*test, f'--resume={results}'], (0,), env=env), 'the first run', ours)
    return ours, peer


def stack(scratch, options):
    with_modules('pytest')
    timed([*OURS, 'provides', 'pytest'])  # the index of the easyconfigs is built once for a site
    small, large = _measure(scratch / 'small', 20, times=3), _measure(scratch / 'large', 200, times=1)
    show('200 modules', large[0], '20 modules', small[0], 'about 10')
    show('  the same by hand', large[1], '20 modules', small[1])
