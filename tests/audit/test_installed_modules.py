import shutil

from support import PASSING, PYTHON, XDIST, write


def test_a_site(site):
    needy = (
        '[build-system]\nbuild-backend="flit_core.buildapi"\nrequires=[]\n[project]\nname="needy"\n'
        'version="1.0"\ndescription=""\ndependencies=["absent", "pip<1"]'
    )
    cuda = site.cuda()
    builds = [
        site.package(PASSING, 'good', runtest='pytest'),
        site.package({'tests/test_a.py': 'def test_a(): assert 0'}, 'ignored', runtest='pytest'),
        site.package(PASSING, 'skipped', runtest='pytest', skipsteps=['test']),
        site.package(PASSING, 'gpu', runtest='pytest', dependencies=[PYTHON, ('CUDA', '12.1')]),
        site.package({'pyproject.toml': needy}, 'needy', easyblock='PythonPackage', builddependencies=[]),
        site.package({}, 'hollow', easyblock='PythonPackage', builddependencies=[XDIST]),
    ]
    result = site.eb(cuda, *builds, '--ignore-test-failure', env={'CUDA_VISIBLE_DEVICES': ''})
    assert result.status == 0, result.text
    shutil.rmtree(site.installed('hollow') / 'lib')
    write(
        site.folder / 'prefix/modules/all',
        {'fails/1': '#%Module\nerror "no licence"', 'hangs/1': '#%Module\nwhile 1 {after 100}'},
    )

    names = [f'--name={name}' for name in ('good', 'ignored', 'skipped', 'gpu', 'needy', 'hollow', 'fails', 'hangs')]
    result = site.cli('audit', '--installed', '--load-timeout=8', '--format=json', *names)
    assert {name: state for name, state in result.json['tested'].items() if state != 'unknown'} == {
        'good/1.0': 'passed',
        'ignored/1.0': 'failures ignored',
        'skipped/1.0': 'skipped',
        'gpu/1.0': 'CPU only',
    }
    assert sorted((finding['easyconfig'], finding['code']) for finding in result.findings) == [
        ('fails/1', 'load-failed'),
        ('gpu/1.0', 'cpu-only'),
        ('hangs/1', 'load-failed'),
        ('hollow/1.0', 'promise-broken'),
        ('ignored/1.0', 'failures-ignored'),
        ('needy/1.0', 'missing-required'),
        ('needy/1.0', 'version-mismatch'),
        ('skipped/1.0', 'tests-skipped'),
    ]


def test_a_module_hierarchy(site, tmp_path):
    """The compiler's module opens the folder in which the others lie."""
    python = site.stack / 'software/Python/3.11-pypi'
    root = write(
        tmp_path / 'lib1',
        {'lib/python3.11/site-packages/lib-1.dist-info/METADATA': 'Name: lib\nVersion: 1\nRequires-Dist: absent'},
    )
    top = site.folder / 'prefix/modules/all'
    files = {
        'Core/GCCcore/13': f'#%Module\nmodule use "{top}/Compiler/GCCcore/13"',
        'Compiler/GCCcore/13/Python/3': f'#%Module\nsetenv EBROOTPYTHON {python}',
        'Compiler/GCCcore/13/lib/1': (
            f'#%Module\nset root {root}\nmodule load Python/3\n'
            'prepend-path PYTHONPATH $root/lib/python3.11/site-packages'
        ),
    }
    write(top, files)
    result = site.cli('audit', '--installed', '--format=json', env={'MODULEPATH': top / 'Core'})
    assert [(finding['easyconfig'], finding.get('package')) for finding in result.findings] == [
        ('Compiler/GCCcore/13/lib/1', 'absent')
    ]
