"""The one way to make a job, in a build and for an installed module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from eb_testdeps.check.supply.model import Package
from eb_testdeps.eb.easyblocks import profile_of
from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.secrets import site_secrets
from eb_testdeps.eb.toolkits import without_foreign_toolkits
from eb_testdeps.model.names import import_name
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Job


def make_job(
    record: Record,
    settings: Settings,
    *,
    easyconfig: Easyconfig,
    easyblock: Any,
    modulename: object,
    listed: Sequence[Package],
    python: str,
    root: str,
    env: Mapping[str, str],
    parallel: int,
    installed: bool = False,
) -> Job:
    """The job for one package of an easyconfig. `easyblock` and `modulename` are that package's; `Job` has the rest."""
    return Job(
        record=record,
        settings=settings,
        python=python,
        root=root,
        env=env,
        package=import_name(record.name, modulename),
        parallel=parallel,
        profile=profile_of(easyblock, without_foreign_toolkits(env, easyconfig), [package.name for package in listed]),
        catalogue=easyconfig.catalogue(env.get('EBVERSIONPYTHON')),
        listed=listed,
        installed=installed,
        must_import=installed and modulename is not False,
        secrets=site_secrets(),
    )
