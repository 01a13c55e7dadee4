"""Check a project's test requirements against EasyBuild's modules, run its tests, and account for each one."""

import sys

__version__ = '0.1.0'

# pip sees to this, but --include-easyblocks does not.
if sys.hexversion < 0x03090000:
    raise RuntimeError('eb-testdeps needs Python 3.9 or newer to run EasyBuild; set EB_PYTHON to one')
