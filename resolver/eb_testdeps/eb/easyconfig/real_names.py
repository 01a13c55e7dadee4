"""Learn under which names pip knows the packages of a dependency. Its easyconfig need not use those."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from easybuild.framework.easyconfig.easyconfig import ActiveMNS
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import install_path

from eb_testdeps.check.installing.source import is_read, read_source
from eb_testdeps.check.needs.archive import unpack
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.check.supply.stdlib import markers_for
from eb_testdeps.eb.easyconfig.catalogue import spec_of
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.reading import quietly
from eb_testdeps.eb.easyconfig.sources import is_from_pypi
from eb_testdeps.support.errors import InputError

_METADATA_FOLDER = re.compile(r'(?P<name>[^-]+)-(?P<version>[^-]+).*\.(dist|egg)-info')


def real_packages(recipe: Recipe) -> list[Package]:
    """The packages in the module's installation, or else those in its sources, as far as either is at hand."""
    return list(_installed_packages(recipe)) or list(_packages_in_sources(recipe))


def _installed_packages(recipe: Recipe) -> Iterator[Package]:
    try:
        with quietly():
            root = Path(install_path(), ActiveMNS().det_install_subdir(spec_of(recipe)))
    except EasyBuildError:
        return
    for path in root.glob('lib*/python*/site-packages/*-info'):
        if match := _METADATA_FOLDER.fullmatch(path.name):
            yield Package(match['name'], match['version'], owner=recipe.module, location=str(path.parent))


def _packages_in_sources(recipe: Recipe) -> Iterator[Package]:
    """A file from PyPI has the real name in its own, which the recipe has already. Only the others are unpacked."""
    if not recipe.contents:
        return
    easyconfig = Easyconfig.read(recipe.path)
    for target in easyconfig.python_targets:
        archive = None if is_from_pypi(target) else easyconfig.finder.source_of(target)
        if archive is None:
            continue
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch, contextlib.suppress(InputError):
            source = read_source(unpack(archive, scratch, is_read), markers_for(recipe.python or '3'))
            if source.name:
                yield Package(source.name, source.version or target.version, owner=recipe.module)
