"""The test bed, in which upstream's easyconfigs build on the stand-ins of `generation.py`."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT, execute, succeed

FLAT = 'EasyBuildMNS'
HIERARCHICAL = 'HierarchicalMNS'


class Bed:
    """An empty prefix with the modules that one easyconfig needs: upstream's by its name, or any by its path."""

    def __init__(self, folder, work, recipe, scheme=FLAT):
        if not shutil.which('micromamba') or 'LMOD_CMD' not in os.environ:
            pytest.skip('needs micromamba and Lmod')
        self.folder, self.recipe = folder, recipe
        self.reports = work / 'upstream/reports'
        top = 'Core' if scheme == HIERARCHICAL else ''
        self.env = {
            'EASYBUILD_PREFIX': folder,
            'EASYBUILD_SOURCEPATH': work / 'upstream/sources',
            'EASYBUILD_ROBOT_PATHS': None,
            'EASYBUILD_MODULE_NAMING_SCHEME': scheme,
            'MODULEPATH': folder / 'modules/all' / top,
            'TMPDIR': folder,
            # The stand-ins have no libraries to link to.
            'EASYBUILD_DISABLE_RPATH': 1,
            'EASYBUILD_IGNORE_OSDEPS': 1,
            'EASYBUILD_PARALLEL': 2,
            'EASYBUILD_DISABLE_TRACE': 1,
        }
        variables = {**self.env, 'PYTHONPATH': ROOT / 'tests', 'MAMBA_ROOT_PREFIX': work / 'conda'}
        script = Path(__file__).with_name('generation.py')
        succeed(sys.executable, script, work / 'upstream/software', f'{recipe}.eb', env=variables)

    def run(self, *command, env=None):
        return execute(*command, env={**self.env, **(env or {})}, cwd=self.folder)

    def build(self, label, *options):
        """Returns how eb has ended, and its log."""
        result = self.run('eb', f'{self.recipe}.eb', '--rebuild', *options)
        self.reports.mkdir(exist_ok=True)
        (self.reports / f'{Path(self.recipe).name}.{label}.txt').write_text(result.text)
        log = re.search(r'found in the log file\(s\)\s+(\S+)', result.out)
        assert log, result.text
        return result, Path(log[1])


def counts_in_summary(line):
    pairs = re.findall(r'(\d+) (passed|failed|skipped|xfailed|xpassed|deselected|error)', line)
    return {outcome: int(number) for number, outcome in pairs}


def counted_by_runner(log):
    """What the last line of pytest or unittest says, in our words for the outcomes."""
    text = log.read_text(errors='replace')
    if summaries := re.findall(r'^=+ (\d+ \w+(?:, \d+ [\w ]+)*) in [\d.]+s', text, re.M):
        return counts_in_summary(summaries[-1])
    total, rest = re.findall(r'^Ran (\d+) tests? in .*\n\n(?:OK|FAILED)(.*)', text, re.M)[-1]
    names = {'skipped': 'skipped', 'failures': 'failed', 'errors': 'error', 'expected failures': 'xfailed'}
    counts = {names[word.strip()]: int(number) for word, number in re.findall(r'([a-z ]+)=(\d+)', rest)}
    return {'passed': int(total) - sum(counts.values()), **counts}
