"""Open a run: find its records, complete those that were cut off, and merge its shards."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from eb_testdeps.ledger.account import account
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding
from eb_testdeps.record.model import FAILED, Record
from eb_testdeps.record.store import QUALIFIED_NAMES, read_record, records_in
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.retest.merge import merge
from eb_testdeps.retest.slurm import with_slurm_state


def open_run(paths: Sequence[Path], merged: bool = True) -> Record:
    """The record of a run, from its file, its folder, its installation or its shards.

    With `merged=False`, a single shard is taken as it is, and not as a run whose other shards are missing.
    """
    named_records = []
    for path in paths:
        for file in records_in(path):
            record = with_slurm_state(open_record(file), file)
            named_records.append((str(file), record))
    if len(named_records) != 1:
        return merge(named_records)

    file_name, record = named_records[0]
    if merged:
        record = merge(named_records)
    if paths[0].is_dir():
        record = with_sibling_verdicts(record, Path(file_name))
    return record


def open_record(path: Path) -> Record:
    """The record in one file. If its run was killed, the tests are read from the ledger, as far as that goes."""
    record = read_record(path)
    if record.finished:
        return record
    resume = shlex.join(['eb-testdeps', 'test', record.module or 'MODULE', '--resume', str(path)])
    unfinished = Finding(
        Code.UNFINISHED,
        ERROR,
        'the run has not ended: it is still going, or was killed without warning',
        fix=f'wait for it, or resume with `{resume}`',
    )
    ledger_folder = _find_ledger(record, path)
    if ledger_folder is None:
        return with_verdict(replace(record, findings=(unfinished, *record.findings)))
    ledger = Ledger.load(ledger_folder)
    completed = account(record, ledger.runs(), unfinished)
    if not ledger.hides_secrets:
        completed = _with_only_variables(completed, record.variables)
    return with_verdict(completed)


def with_sibling_verdicts(record: Record, file: Path) -> Record:
    """Add a finding for each further record of the same module that lies beside `file`.

    A folder has a record for each extension, iteration and selection of tests, and is green only if all of them are.
    """
    verdict = record.verdict
    findings = list(record.findings)
    for path in sorted(set(file.parent.glob(QUALIFIED_NAMES)) - {file}):
        sibling = open_record(path)
        if sibling.module != record.module or _supersedes(record, sibling):
            continue
        severity = NOTE if sibling.is_green else ERROR
        message = f'another record in this folder, {path.name}, says: {verdict_line(sibling)}'
        findings.append(Finding(Code.OTHER_RECORD, severity, message))
        if record.is_green and not sibling.is_green:
            verdict = FAILED
    return replace(record, verdict=verdict, findings=tuple(findings))


def ledgers_of(path: Path) -> list[Ledger]:
    """The ledgers of a run or of its shards, as far as they still exist."""
    ledgers = []
    for file in records_in(path):
        folder = _find_ledger(read_record(file), file)
        if folder is not None:
            ledgers.append(Ledger.load(folder))
    return ledgers


def _supersedes(record: Record, sibling: Record) -> bool:
    """Whether `record` is a run of a whole suite, and `sibling` an earlier run of the same suite or a part of it."""
    module, package, iteration, selection = record.identity
    is_same_suite = sibling.identity[:3] == (module, package, iteration)
    return not selection and is_same_suite and sibling.started < record.started


def _find_ledger(record: Record, file: Path) -> Path | None:
    """The folder of a record's ledger, which may have been moved along with the record's file."""
    if not record.ledger:
        return None
    original = Path(record.ledger)
    for folder in (file.parent / original.name, original):
        if folder.is_dir():
            return folder
    return None


def _with_only_variables(record: Record, names: Collection[str]) -> Record:
    environment = record.environment.copy()
    environment['variables'] = {name: value for name, value in record.variables.items() if name in names}
    varying = environment.get('varying_variables')
    if varying:
        environment['varying_variables'] = {name: values for name, values in varying.items() if name in names}
    return replace(record, environment=environment)
