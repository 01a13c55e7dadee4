"""Audit a tree of easyconfigs, on all cores."""

from __future__ import annotations

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from eb_testdeps.audit.changed import changed_since
from eb_testdeps.audit.model import Audit, Filter
from eb_testdeps.check.supply.index import easyconfigs_below
from eb_testdeps.eb.commands.audit_easyconfig import Audited, against_dependencies, audit_file
from eb_testdeps.eb.easyconfig.lookups import QuickLookup
from eb_testdeps.eb.easyconfig.robot import robot_index, robot_path
from eb_testdeps.model.findings import ranked
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.processes import in_parallel
from eb_testdeps.support.progress import Counting

_lookup_in = functools.cache(QuickLookup)


def audit_tree(
    paths: Sequence[str], wanted: Filter, since: str | None = None, fetch: Callable[[str], None] | None = None
) -> Audit:
    """Audit easyconfigs and folders of them; without `paths`, the robot path.

    `since` is a revision of git, and `fetch` is called for each easyconfig whose source is missing.
    """
    paths = paths or robot_path()
    with Counting(sys.stderr, 'reading easyconfigs') as progress:
        everything = in_parallel(audit_file, _files(paths, since), progress)
    audits = [audited for audited in everything if wanted.wants(audited.name, audited.toolchain)]
    for audited in audits:
        if fetch and audited.lacks_source:
            fetch(audited.path)
    # The audited easyconfigs may depend on one another.
    trees = [os.path.abspath(path) for path in paths if os.path.isdir(path)]
    return _as_audit(_with_dependencies(audits, tuple(dict.fromkeys([*trees, *robot_path()]))))


def _files(paths: Sequence[str], since: str | None) -> list[str]:
    files: list[str] = []
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f'{path}: no such file or folder')
        below = easyconfigs_below(os.path.abspath(path)) if os.path.isdir(path) else [os.path.abspath(path)]
        if since:
            changed = changed_since(since, path)
            below = [file for file in below if file in changed]
        files += below
    if not files and not since:
        raise InputError(f'{", ".join(paths) or "the robot path"}: there is no easyconfig')
    return list(dict.fromkeys(files))


def _with_dependencies(audits: Sequence[Audited], folders: tuple[str, ...]) -> list[Audited]:
    tested = [audited for audited in audits if audited.has_command]
    if len(tested) > 1:  # once, before the workers each would
        robot_index(all_cores=True)
        _lookup_in(folders)
    with Counting(sys.stderr, 'checking the tested ones') as progress:
        checked = in_parallel(functools.partial(_check, folders), tested, progress)
    return list({audited.path: audited for audited in (*audits, *checked)}.values())


def _check(folders: tuple[str, ...], audited: Audited) -> Audited:
    """A worker is sent the folders, and not the look-up, which it has inherited."""
    return against_dependencies(audited, _lookup_in(folders))


def _as_audit(audits: Sequence[Audited]) -> Audit:
    """Each easyconfig goes by its file name; by its path, where two have that name."""
    audit, names = Audit('easyconfig'), Counter(os.path.basename(audited.path) for audited in audits)
    for audited in audits:
        name = os.path.basename(audited.path)
        label = name if names[name] == 1 else os.path.relpath(audited.path)
        audit.tested[label] = audited.state
        audit.findings += [replace(finding, easyconfig=label) for finding in ranked(audited.findings)]
    return audit
