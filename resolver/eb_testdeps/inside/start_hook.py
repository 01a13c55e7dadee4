"""Runs as `sitecustomize` in each Python of a test command: it waits for unittest, and gives way to the real one.

A command may start any Python, so this file is written for all of them.
"""

import os
import sys

if sys.hexversion >= 0x03080000:
    __import__('eb_testdeps_inside.unittest_hook')

_folder = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _folder]
_this = sys.modules.pop('sitecustomize')
try:
    __import__('sitecustomize')
except ImportError:
    sys.modules['sitecustomize'] = _this
finally:
    if _folder not in sys.path:  # pytest finds our plugin there
        sys.path.append(_folder)
