"""Load our import finder and unittest hook into a Python as it starts, and then run the real `sitecustomize`.

A copy of this file lies beside this package, in the folder that `run/plugin.py` puts on PYTHONPATH. A test command may
start any Python, so this file must work on every version.
"""

import os
import sys

_our_folder = os.path.dirname(__file__)
_has_plan = 'EB_TESTDEPS_PLAN' in os.environ

if sys.hexversion >= 0x03080000:
    if 'EB_TESTDEPS_BUILD' in os.environ:
        __import__('eb_testdeps_inside.finder').finder.install_from_environment()
    if _has_plan:
        __import__('eb_testdeps_inside.unittest_hook.entry')

# This file shadows any other sitecustomize. EasyBuild's Python has one, which reads $EBPYTHONPREFIXES.
sys.path[:] = [folder for folder in sys.path if folder != _our_folder]
_this_module = sys.modules.pop('sitecustomize')
try:
    __import__('sitecustomize')
except ImportError:
    sys.modules['sitecustomize'] = _this_module
finally:
    if _has_plan and _our_folder not in sys.path:  # pytest finds our plugin there
        sys.path.append(_our_folder)
