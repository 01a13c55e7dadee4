"""Test one package of a stack. Whatever goes wrong, that ends up in its record."""

from __future__ import annotations

import functools
import shutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.ledger.verdict import judge
from eb_testdeps.model.findings import ERROR, Code, Finding, Trait, with_trait
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.retest.here import run_here
from eb_testdeps.retest.request import Request, Subject, prepare
from eb_testdeps.retest.runs import open_record
from eb_testdeps.retest.stack.plan import Entry, earlier_result, forget_earlier, has_ended
from eb_testdeps.support.errors import InputError, LoadError, as_own_fault

#: The exit status of a package's process if nothing had changed, so that its earlier result stands.
UNCHANGED = 3


@dataclass(frozen=True)
class Tester:
    """How each package is tested."""

    output: Path
    find: Callable[[Request, Record | None], Subject]
    workers: int | None = None

    def test(self, entry: Entry, scratch: str) -> int:
        """Leave its record, and return the exit status for its process."""
        place = entry.place_in(self.output)
        earlier = earlier_result(place)
        request = Request(entry.module, entry.selection, place, self.workers, iteration=entry.iteration)
        try:
            retest = replace(prepare(request, self.find), unless_same=earlier, tmpdir=scratch)
            if earlier and earlier.noted(Code.GAVE_UP):
                retest = replace(retest, unless_same=None, runs_all=True)
            record = run_here(retest, functools.partial(print, flush=True))
        except Exception as error:
            traceback.print_exc()
            entry.record_with(_finding_for(error, entry)).save(place / FILE_NAME)
            return 1
        if has_ended(record):
            _tidy(place, record)
        return UNCHANGED if record is earlier else 0

    def record_of(self, entry: Entry, stop: Finding | None) -> Record:
        """The record that its process has left. `stop` says why that may have ended early, and is noted if it has."""
        file = entry.place_in(self.output) / FILE_NAME
        record = open_record(file)
        cut_short = with_trait(record.findings, Trait.CUT_SHORT)
        if stop and cut_short:
            others = (finding for finding in record.findings if finding not in cut_short)
            stop = replace(stop, evidence=cut_short[0].evidence)  # which names the running tests
            record = judge(replace(record, finished=True, stamp='', findings=(stop, *others)))
            record.save(file)
        return record


def _finding_for(error: Exception, entry: Entry) -> Finding:
    if not isinstance(error, (InputError, OSError)):
        return Finding(Code.NOT_TESTED, ERROR, as_own_fault(error))
    message = str(error).removeprefix(f'{entry.module}: ')
    if isinstance(error, LoadError):
        fix = 'try another module with --with' if entry.swaps else 'repair or remove the module'
        return Finding(Code.LOAD_FAILED, ERROR, message, fix=fix)
    return Finding(Code.NOT_TESTED, ERROR, message)


def _tidy(place: Path, record: Record) -> None:
    """A folder that is used night after night must not grow."""
    forget_earlier(place)
    for ledger in place.glob('ledger-*'):
        if ledger.name != Path(record.ledger).name:
            shutil.rmtree(ledger, ignore_errors=True)
