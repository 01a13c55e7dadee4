"""`python -I isolated.py ARGUMENTS` does what `python -I ARGUMENTS` does, and lets the tests be counted."""

import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType


def main() -> None:
    """Under -I, neither a script's folder nor the working directory is on the path, so the tests import the same."""
    first, *rest = sys.argv[1:]
    option = first[:2] if first[:2] in ('-m', '-c') else ''
    target = first[len(option) :] or rest.pop(0)
    sys.argv[:] = [option or target, *rest]
    if sys.hexversion >= 0x03080000:
        folder = os.path.dirname(os.path.dirname(__file__))
        if folder not in sys.path:
            sys.path.append(folder)
        __import__('eb_testdeps_inside.unittest_hook')
    if option == '-m':
        runpy.run_module(target, run_name='__main__', alter_sys=True)
    elif option == '-c':
        _run_as_main(target, '<string>')
    elif os.path.isfile(target) and not target.endswith(('.zip', '.pyz', '.pyc')):
        path = os.path.join(os.getcwd(), target) if sys.hexversion >= 0x03090000 else target
        loader = SourceFileLoader('__main__', path)
        _run_as_main(loader.get_data(path), path, __file__=path, __loader__=loader, __cached__=None)
    else:
        runpy.run_path(target, run_name='__main__')


def _run_as_main(source: 'str | bytes', name: str, **attributes: object) -> None:
    """runpy would give it other attributes than Python does, and take it out of `sys.modules` before the exit."""
    module = sys.modules['__main__'] = ModuleType('__main__')
    vars(module).update(attributes)
    exec(compile(source, name, 'exec'), vars(module))


if __name__ == '__main__':
    main()
