"""Check a project's test requirements against EasyBuild's modules, run its tests, and account for each one.

The names in `__all__` are the Python API, which docs/api.md describes. None of them needs EasyBuild.
"""

import os
import sys
from pathlib import Path

__version__ = '0.1.0'

# pip sees to this, but --include-easyblocks does not.
if sys.hexversion < 0x03090000:
    raise RuntimeError('eb-testdeps needs Python 3.9 or newer to run EasyBuild; set EB_PYTHON to one')

from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.model.hints import Hint
from eb_testdeps.model.profile import Backend, Export, Probed, Profile, gpu_platform
from eb_testdeps.record.model import Record, RuleResult, TestResult
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import GIB

__all__ = [
    'GIB',
    'Backend',
    'Code',
    'Export',
    'Finding',
    'Hint',
    'InputError',
    'Probed',
    'Profile',
    'Record',
    'RuleResult',
    'TestResult',
    'gpu_platform',
    'load_record',
]


def load_record(run: 'str | os.PathLike[str]') -> Record:
    """The record of a run, as `eb-testdeps report` sees it. Raises InputError, with the file and the cause.

    `run` is a record, its folder, an installation, or the folder of a run's shards, which are merged.
    """
    from eb_testdeps.retest.runs import open_run  # slow to import, and few need it

    return open_run([Path(run)])
