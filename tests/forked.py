"""Run `eb-testdeps` in a process that has imported it already. For most of the tests' commands, that is half the time.

tests/test_installs.py and tests/test_manual.py start each command as users do.
"""

import atexit
import multiprocessing
import os
import sys
import tempfile

_CONTEXT = multiprocessing.get_context('forkserver')
_CONTEXT.set_forkserver_preload(['forked', 'eb_testdeps.cli.main', 'eb_testdeps.cli.test', 'eb_testdeps.cli.triage'])


def can_fork(env):
    """Python and EasyBuild read these variables as they start."""
    return not any(name.startswith(('PYTHON', 'XDG_', 'HOME', 'LANG', 'LC_')) for name in env)


def run_forked(arguments, env, cwd):
    """The exit status, the standard output and the standard error."""
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        process = _CONTEXT.Process(target=_main, args=(arguments, env, cwd, out.name, err.name))
        process.start()
        process.join()
        return process.exitcode, out.read().decode(errors='replace'), err.read().decode(errors='replace')


def _main(arguments, env, cwd, out, err):
    from easybuild.tools.environment import ORIG_OS_ENVIRON

    from eb_testdeps.cli.main import main

    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    for variables in (os.environ, ORIG_OS_ENVIRON):
        variables.clear()
        variables.update(env)
    tempfile.tempdir = None
    os.chdir(cwd)
    sys.argv = ['eb-testdeps', *arguments]
    try:
        sys.exit(main())
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves them out
