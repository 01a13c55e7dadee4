"""Open a run: find its records, complete those that were cut off, and merge its shards."""

from __future__ import annotations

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

    Unless `merged`, a single shard is taken as it is, and not as a run whose other shards are missing.
    """
    named = [(str(file), with_slurm_state(open_record(file), file)) for path in paths for file in records_in(path)]
    record = merge(named) if merged or named[1:] else named[0][1]
    return with_siblings(record, Path(named[0][0])) if len(named) == 1 and paths[0].is_dir() else record


def with_siblings(record: Record, file: Path) -> Record:
    """A folder is green only if all its records of a module are: of each extension, iteration and selection."""
    for path in sorted(set(file.parent.glob(QUALIFIED_NAMES)) - {file}):
        other = open_record(path)
        # A run of everything has the last word on the parts of the same suite.
        *suite, selection = record.identity
        is_outdated = not selection and other.identity[:3] == tuple(suite) and other.started < record.started
        if other.module == record.module and not is_outdated:
            finding = Finding(
                Code.OTHER_RECORD, NOTE if other.is_green else ERROR, f'{verdict_line(other)} (see {path.name})'
            )
            verdict = FAILED if record.is_green and not other.is_green else record.verdict
            record = replace(record, verdict=verdict, findings=(*record.findings, finding))
    return record


def open_record(path: Path) -> Record:
    """One record. If its run was killed, the tests are read from its ledger, as far as that goes."""
    record = read_record(path)
    if record.finished:
        return record
    message = 'the run has not ended: it is still going, or was killed without warning'
    stop = Finding(Code.UNFINISHED, ERROR, message, fix='wait for it, or resume with `eb-testdeps test --resume`')
    folder = _ledger_folder(record, path)
    if folder is None:
        return with_verdict(replace(record, findings=(stop, *record.findings)))
    ledger = Ledger.load(folder)
    accounted = account(record, ledger.runs(), stop)
    if not ledger.hides_secrets:
        accounted = _with_variables(accounted, record.variables)
    return with_verdict(accounted)


def ledgers_of(path: Path) -> list[Ledger]:
    """The ledgers of a run or its shards, as far as they are still there."""
    folders = (_ledger_folder(read_record(file), file) for file in records_in(path))
    return [Ledger.load(folder) for folder in folders if folder]


def _ledger_folder(record: Record, file: Path) -> Path | None:
    """It may have been moved along with the record."""
    folders = (file.parent / Path(record.ledger).name, Path(record.ledger))
    return next((folder for folder in folders if record.ledger and folder.is_dir()), None)


def _with_variables(record: Record, names: Collection[str]) -> Record:
    """The record without any other variable."""
    environment = record.environment.copy()
    environment['variables'] = {name: value for name, value in record.variables.items() if name in names}
    if varying := environment.get('varying_variables'):
        environment['varying_variables'] = {name: values for name, values in varying.items() if name in names}
    return replace(record, environment=environment)
