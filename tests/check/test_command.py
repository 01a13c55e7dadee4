import pytest

from eb_testdeps.shell.mentions import (
    assigned_variables,
    has_parallel_launcher,
    has_pytest,
    may_start_bazel,
    may_start_python_tests,
    starts_python,
)
from eb_testdeps.shell.prelude import Prelude, split_prelude
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.syntax import UNKNOWN


def read(text):
    return read_command(text, '/src', {'ROOT': '/opt/x', 'TWO': 'a b', 'PYTHONPATH': '/lib'})


@pytest.mark.parametrize(
    ('text', 'expected'),
    [
        ('pytest', [((), '/src')]),
        ('export A=1;export B=2 && cd tests; py.test -x', [(('-x',), '/src/tests')]),
        ('A=1 B="x y" python3 -W ignore -m pytest "a b" $TWO', [(('a b', 'a', 'b'), '/src')]),
        ('(cd a && pytest) && pytest 2>&1 | tee log', [((), '/src/a'), ((), '/src')]),
        ('(cd a && pytest) && (pytest)', [((), '/src/a'), ((), '/src')]),
        ('[ -d a ] && cd a; pytest', [((), UNKNOWN)]),
        ('cd $ROOT/t && mpirun -np 2 python -m mpi4py -m pytest .', [(('.',), '/opt/x/t')]),
        ('timeout 60 xvfb-run -a env X=1 pytest # comment', [((), '/src')]),
        ('pytest -n $(( 4 > 8 ? 4 : (4 + 1) / 2 )) tests', [(('-n', UNKNOWN, 'tests'), '/src')]),
        (
            'pytest -k \'not (a or "b")\' \\\n tests &&\n pytest x',
            [(('-k', 'not (a or "b")', 'tests'), '/src'), (('x',), '/src')],
        ),
        ('pushd a && popd && D=t; pytest $D ${D}2', [(('t', 't2'), '/src')]),
        ('echo pytest; pip show pytest; ./pytest.sh', []),
    ],
)
def test_calls(text, expected):
    assert [(call.args, call.cwd) for call in read(text).calls] == expected


@pytest.mark.parametrize(
    ('text', 'doubt'),
    [
        ('ulimit -s 8192 && mkdir -p $(mktemp -d) && rm -rf build && export X=$(nproc) && pytest', None),
        ('pip install absl-py && pytest', 'installs packages'),
        ('PYTHONPATH=.:$PYTHONPATH pytest', 'changes the import path'),
        ('source env.sh; pytest', 'first runs `source env.sh`'),
        ('venv/bin/pytest', 'another Python'),
    ],
)
def test_doubts(text, doubt):
    (call,) = read(text).calls
    assert doubt in call.doubts[0] if doubt else not call.doubts


@pytest.mark.parametrize(
    ('text', 'value'),
    [
        ('if [ -n "$CI" ]; then export A=1; fi; pytest', UNKNOWN),
        ('nvidia-smi && export A=1; pytest', UNKNOWN),
        ('test -d x || export A=1; pytest', UNKNOWN),
        ('export A=1; [ -d x ] && unset A; pytest', UNKNOWN),
        ('nvidia-smi && export A=1 && pytest', '1'),
        ('cd x && export A=1; pytest', '1'),
        ('export A=1; ls && pytest x || pytest', '1'),
    ],
)
def test_a_variable_that_is_set_only_at_times_is_unknown(text, value):
    assert read(text).calls[-1].env == {'A': value}


def test_variables_of_a_call():
    first, second = read('export A=1 B="$ROOT/y"; unset TWO; L=local; C=3 pytest; pytest').calls
    assert first.env == {**second.env, 'C': '3'} and second.env == {'A': '1', 'B': '/opt/x/y', 'TWO': None}


@pytest.mark.parametrize(
    'text', ['pytest "open', 'pytest $(', '(' * 1000, 'x' * 2_000_000, 'cat <<END\npytest\nEND'], ids=range(5)
)
def test_what_cannot_be_read_is_opaque(text):
    command = read(text)
    assert not command.calls and command.opaque


def test_arguments():
    arguments = parse_arguments(
        ['-xvn2', '-k', 'a', '--lf', '--custom', 'value', '--flag', 'tests', '--ignore=b'], {'tests'}.__contains__
    )
    assert arguments.targets == ('tests',) and arguments.last('-n') == '2' and arguments.has('--last-failed')
    assert arguments.values('--custom') == ['value'] and not arguments.doubt


@pytest.mark.parametrize(
    'text, expected',
    [
        ('mpirun -n 2 pytest', True),
        ('cd tests && $EBROOTOPENMPI/bin/mpiexec python -m pytest', True),
        ('bash -c "srun pytest"', True),
        ('mpirun.openmpi -n 1 pytest', True),
        ('$(which mpirun) pytest', True),
        ('${LAUNCHER:-mpirun} pytest', True),
        ('cat >x <<END\nsrun pytest\nEND\nbash x', True),
        ('pytest tests/test_compile.py', False),
        ('python -m compileall . && pytest', False),
        ('pytest tests/flux -k "not mpi"', False),
    ],
)
def test_a_launcher_is_a_program_and_not_a_part_of_a_word(text, expected):
    assert has_parallel_launcher(text) is expected


@pytest.mark.parametrize(
    'text, expected',
    [
        ('A=1 pytest -o cache_dir=x', {'A'}),
        ('export A=1 B+=2; unset C D && env -u E pytest', set('ABCDE')),
        ("""bash -c 'cd x; sh -c "A=1 pytest"'""", {'A'}),
        ('srun --export=ALL,A=1 pytest', {'A'}),
        ('pytest --define=A -k $B  # C=1', set()),
    ],
)
def test_the_variables_that_a_command_assigns(text, expected):
    assert assigned_variables(text) == expected


def test_installing_pytest_is_not_running_it():
    assert has_pytest('pytest -k install')
    assert not has_pytest('pip install pytest')


def test_pretestopts_that_is_only_a_comment_stays_in_front_of_pytest():
    assert split_prelude('# export A=1 && ') == Prelude(prefix='# export A=1 && ')


@pytest.mark.parametrize(
    ('command', 'expected'),
    [
        ('cd .. && python /src/dev.py --no-build --install-prefix /tmp/a/install test -v', True),
        ('spin test --no-build --verbose', True),
        ('make check', True),
        ('python -m pytest tests/pip -k install', True),
        ('python run_test.py -x install --exclude pip', True),
        ('pip install pytest', False),
        ('python -m pip install --prefix=/tmp/test .', False),
        ('make install PREFIX=/tmp/test', False),
        ('python setup.py build', False),
    ],
)
def test_which_commands_of_an_easyblock_may_start_python_tests(command, expected):
    assert may_start_python_tests(command) == expected


@pytest.mark.parametrize(
    ('command', 'expected'),
    [
        ('bazel-7.4.1-linux-x86_64 test //toy:all', True),
        ('B=bazel; $B test //toy:all', True),
        ('sh ci/run_bazel_test_cpu.sh', True),
        ('python /build/bazel/run_tests.py', False),
        ('pytest tests -k "not bazel"', False),
        ('bazel shutdown; pytest tests', False),
    ],
)
def test_which_commands_may_start_bazel(command, expected):
    assert may_start_bazel(command) == expected


@pytest.mark.parametrize(
    ('command', 'is_test'),
    [
        ('python -m pytest -k install', True),
        ('python -m pytest tests/pip install', True),
        ('PIP=/usr/bin/pip python -m pytest', True),
        ('python -m pip -q install pytest', False),
        ('/usr/bin/pip3.12 -q install pytest', False),
        ('python setup.py install', False),
    ],
)
def test_one_rule_says_whether_a_command_only_installs(command, is_test):
    assert has_pytest(command) == is_test
    assert starts_python(command) == is_test
    assert may_start_python_tests(command) == is_test
