"""Draw some of upstream's Python recipes from 2023a on, and download their sources from the package index."""

import random
import re
import shutil
import sys
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from eb_testdeps.check.fetch.index import open_index
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import source_name
from eb_testdeps.support.errors import InputError

COLLECTION = Path(sys.prefix, 'easybuild/easyconfigs')
PYTHON_OF_2023A = Version('3.11.3')


@dataclass
class Downloads:
    """A source path for EasyBuild. Beside each source lies the METADATA of the same release's wheel, if it has one."""

    folder: Path
    stack: ExitStack

    def __post_init__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._indexes = {}

    def fetch(self, target, python):
        """Returns whether the index has the package's source."""
        name = source_name(target)
        if not name:
            return False
        if (self.folder / name).exists():
            return True
        if python not in self._indexes:
            self._indexes[python] = self.stack.enter_context(open_index(python))
        index = self._indexes[python]
        files = index.files(re.split(r'-v?\d', name)[0])
        source = next((file for file in files if file.name == name), None)
        if source is None:
            return False
        wheels = [file for file in files if file.is_wheel and file.version == source.version]
        if wheels:
            with zipfile.ZipFile(index.download(wheels[0])) as wheel:
                (member,) = [path for path in wheel.namelist() if re.fullmatch(r'[^/]+-info/METADATA', path)]
                self.metadata_of(target).write_bytes(wheel.read(member))
        shutil.copy(index.download(source), self.folder)
        return True

    def metadata_of(self, target):
        return self.folder / f'{source_name(target)}.METADATA'


def draw(seed, count, downloads):
    """Yield recipes of different software. Odd and even seeds share none, so one can tune and the other judge."""
    paths = [
        path for path in sorted(COLLECTION.glob('*/*/*.eb')) if re.search('Python(Package|Bundle)', path.read_text())
    ]
    random.Random(seed).shuffle(paths)
    drawn = set()
    for path in paths:
        software = path.parent.name
        if software in drawn or zlib.crc32(software.encode()) % 2 != seed % 2:
            continue
        easyconfig = Easyconfig.read(str(path))
        python = easyconfig.recipe.python
        if not python or Version(python) < PYTHON_OF_2023A or not easyconfig.targets:
            continue
        try:
            # The software itself comes last, and is the likeliest not to be on the index.
            is_on_index = all(downloads.fetch(target, python) for target in reversed(easyconfig.targets))
        except InputError as error:
            print(f'{path.name} is left out: {error}', file=sys.stderr)
            continue
        if is_on_index:
            drawn.add(software)
            yield easyconfig
        if len(drawn) == count:
            return
