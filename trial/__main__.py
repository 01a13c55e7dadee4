"""Try eb-testdeps on this node's GPUs, with the jax of the Python that runs this.

Usage, in a kit that `make gpu-kit` has packed: PYTHON trial OUTPUT_FOLDER

    summary     runs the parts, and writes the result
    parts       what is to be proved, one function for each line of the result
    sandbox     a temporary EasyBuild site, with this Python as a module
    package/    what eb builds; its tests write down what they get of the GPUs

This file keeps to old syntax, so that a system's Python 3.6 can say that it is too old.
"""

import importlib.util
import re
import sys
import tempfile
from pathlib import Path

if __name__ == '__main__':
    kit = Path(__file__).resolve().parent.parent
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if not (kit / 'commit').exists():
        sys.exit(f'{kit} is not a kit; run `make gpu-kit` on a machine with a network')
    if re.search(r'[^\w@%+=,./-]', tempfile.gettempdir()):
        sys.exit(f'{tempfile.gettempdir()}: EasyBuild cannot build in a folder with such a name; set another TMPDIR')
    if sys.version_info[:2] < (3, 10) or importlib.util.find_spec('jax') is None:
        sys.exit(f'{sys.executable} is not a Python from 3.10 on that has jax; name one with PYTHON=')

    from summary import main

    try:
        sys.exit(main(Path(sys.argv[1]).resolve()))
    except OSError as error:
        sys.exit(f'the trial cannot run: {error}')
