"""Runs as `sitecustomize` in each Python of a composed run: it installs the finder, and gives way to the real one.

A test may start any Python, so this file is written for all of them.
"""

import os
import sys

if sys.hexversion >= 0x03080000:
    __import__('eb_testdeps_finder').install_from_environment()

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this = sys.modules.pop('sitecustomize')
try:
    __import__('sitecustomize')  # EasyBuild's Python has one, which reads $EBPYTHONPREFIXES
except ImportError:
    sys.modules['sitecustomize'] = _this
