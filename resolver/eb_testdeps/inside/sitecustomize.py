"""The way into each Python of a test command, which imports this file as it starts. The real `sitecustomize` runs too.

A copy lies beside this package, in the folder that `run/plugin.py` puts on PYTHONPATH. A command may start any Python,
so this file is written for all of them.
"""

import os
import sys

_folder = os.path.dirname(__file__)
_is_recorded = 'EB_TESTDEPS_PLAN' in os.environ

if sys.hexversion >= 0x03080000:
    if 'EB_TESTDEPS_BUILD' in os.environ:
        __import__('eb_testdeps_inside.finder').finder.install_from_environment()
    if _is_recorded:
        __import__('eb_testdeps_inside.unittest_hook.entry')

sys.path[:] = [folder for folder in sys.path if folder != _folder]
_this = sys.modules.pop('sitecustomize')
try:
    __import__('sitecustomize')  # EasyBuild's Python has one, which reads $EBPYTHONPREFIXES
except ImportError:
    sys.modules['sitecustomize'] = _this
finally:
    if _is_recorded and _folder not in sys.path:  # pytest finds our plugin there
        sys.path.append(_folder)
