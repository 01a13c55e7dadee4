"""`audit`: audit many easyconfigs, on all cores."""

from __future__ import annotations

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from eb_testdeps.audit.changed import changed_since
from eb_testdeps.audit.model import Audit, Filter
from eb_testdeps.check.supply.tree import easyconfigs_below
from eb_testdeps.eb.commands.audit_easyconfig import FileAudit, add_dependency_findings, audit_file
from eb_testdeps.eb.easyconfig.lookups import QuickLookup
from eb_testdeps.eb.easyconfig.robot import robot_index, robot_path
from eb_testdeps.model.findings import ranked
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.processes import map_in_parallel
from eb_testdeps.support.progress import ProgressCounter

_cached_lookup = functools.cache(QuickLookup)


def audit_tree(
    paths: Sequence[str], wanted: Filter, since: str | None = None, fetch: Callable[[str], None] | None = None
) -> Audit:
    """Audit easyconfigs and folders of them; without `paths`, the robot path.

    `since` is a git revision that limits the audit to changed files. `fetch` is called with the path of each
    easyconfig whose source is missing.
    """
    paths = paths or robot_path()
    with ProgressCounter(sys.stderr, 'reading easyconfigs') as progress:
        audits = map_in_parallel(audit_file, _easyconfig_files(paths, since), progress)
    audits = [audit for audit in audits if wanted.wants(audit.name, audit.toolchain)]
    if fetch:
        audits = [_after_fetching(audit, fetch) for audit in audits]

    # The audited easyconfigs may depend on one another, so their folders are searched before the robot path.
    audited_folders = [os.path.abspath(path) for path in paths if os.path.isdir(path)]
    search_path = tuple(dict.fromkeys([*audited_folders, *robot_path()]))
    return _combine(_check_dependencies(audits, search_path))


def _after_fetching(audit: FileAudit, fetch: Callable[[str], None]) -> FileAudit:
    if not audit.lacks_source:
        return audit
    fetch(audit.path)
    return audit_file(audit.path)


def _easyconfig_files(paths: Sequence[str], since: str | None) -> list[str]:
    all_files: list[str] = []
    for path in paths:
        if os.path.isdir(path):
            files = easyconfigs_below(os.path.abspath(path))
        elif os.path.exists(path):
            files = [os.path.abspath(path)]
        else:
            raise InputError(f'{path}: no such file or folder')
        if since:
            changed = changed_since(since, path)
            files = [file for file in files if file in changed]
        all_files += files

    if not all_files and not since:
        where = ', '.join(paths) or 'the robot path'
        raise InputError(f'{where}: there is no easyconfig')
    return list(dict.fromkeys(all_files))


def _check_dependencies(audits: Sequence[FileAudit], search_path: tuple[str, ...]) -> list[FileAudit]:
    """All audits, with the findings on their dependencies added where there is a test command or a source."""
    checkable = [audit for audit in audits if audit.has_command or audit.has_source]
    if len(checkable) > 1:
        # Load these before the workers are forked, or each worker would load them again.
        robot_index(all_cores=True)
        _cached_lookup(search_path)
    with ProgressCounter(sys.stderr, 'checking requirements') as progress:
        checked = map_in_parallel(functools.partial(_check_in_worker, search_path), checkable, progress)

    checked_by_path = {audit.path: audit for audit in checked}
    return [checked_by_path.get(audit.path, audit) for audit in audits]


def _check_in_worker(search_path: tuple[str, ...], audit: FileAudit) -> FileAudit:
    # A worker is sent only the search path. It has inherited the lookup in the cache.
    return add_dependency_findings(audit, _cached_lookup(search_path))


def _combine(file_audits: Sequence[FileAudit]) -> Audit:
    """Combine the audits of the files. Each is labelled with its file name, or with its path if two share that name."""
    audit = Audit('easyconfig')
    files_per_name = Counter(os.path.basename(file_audit.path) for file_audit in file_audits)
    for file_audit in file_audits:
        label = os.path.basename(file_audit.path)
        if files_per_name[label] > 1:
            label = os.path.relpath(file_audit.path)
        audit.tested[label] = file_audit.state
        for finding in ranked(file_audit.findings):
            audit.findings.append(replace(finding, easyconfig=label))
    return audit
