"""`python -I isolated.py ARGUMENTS` does what `python -I ARGUMENTS` does, and lets the tests be counted."""

import os
import runpy
import sys


def main() -> None:
    """Under -I, neither a script's folder nor the working directory is on the path, so the tests import the same."""
    if sys.hexversion >= 0x03080000:
        folder = os.path.dirname(os.path.dirname(__file__))
        if folder not in sys.path:
            sys.path.append(folder)
        __import__('eb_testdeps_inside.unittest_hook')
    first, *rest = sys.argv[1:]
    if first[:2] not in ('-m', '-c'):
        sys.argv[:] = [first, *rest]
        runpy.run_path(first, run_name='__main__')
        return
    target = first[2:] or rest.pop(0)
    sys.argv[:] = [first[:2], *rest]
    if first[:2] == '-m':
        runpy.run_module(target, run_name='__main__', alter_sys=True)
    else:
        exec(compile(target, '<string>', 'exec'), vars(sys.modules['__main__']))


if __name__ == '__main__':
    main()
