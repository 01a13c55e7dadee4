"""Store the records of a build: beside the log, in the installation, and in EasyBuild's test report."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option, log_path

from eb_testdeps.eb.easyconfig.multi_deps import variant_of
from eb_testdeps.record.model import UNTESTED, Record
from eb_testdeps.record.store import locked, read_record, store
from eb_testdeps.report.markdown import record_markdown
from eb_testdeps.report.markup import COMMENT_LIMIT
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import write_atomically

#: In the test report, our section goes in front of EasyBuild's overview.
_OUR_HEADING = '#### Tests (eb-testdeps)'
_OVERVIEW_HEADING = '#### Overview'
#: The room that each record gets in the test report, however many records share it.
_MIN_CHARACTERS_PER_RECORD = 4000

#: The finished records of this `eb` process.
_published_records: list[Record] = []


def first_record(master: Any, *, name: str, version: str, mode: str, easyblock_name: str, step: str) -> Record:
    """The record of one package of a build, with what is known before its tests run."""
    iteration = getattr(master, 'iter_idx', 0)
    return Record(
        name=name,
        software_version=str(version),
        module=master.full_mod_name,
        easyconfig=os.path.basename(master.cfg.path or ''),
        mode=mode,
        failure_ignored=bool(build_option('ignore_test_failure')),
        easyblock=easyblock_name,
        step=step,
        iteration=iteration,
        variant=variant_of(master.cfg.get_ref('multi_deps'), iteration),
    )


def log_folder(master: Any) -> Path:
    """The folder that holds the build's log."""
    # --tmp-logdir may be relative, and the build has changed its working directory since `eb` started.
    return Path(master.orig_workdir, master.logfile).resolve().parent


def save_record(master: Any, record: Record, file_name: str) -> Path:
    """Store a record beside the log, and in EB_TESTDEPS_REPORT_DIR if that is set. Returns the path beside the log."""
    report_dir = os.environ.get('EB_TESTDEPS_REPORT_DIR')
    if report_dir:
        shared_path = Path(master.orig_workdir, report_dir, file_name)
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # storing will say what is wrong with the folder
                stack.enter_context(locked(shared_path.parent, waits=True))  # builds may end at the same time
            _store_or_warn(master, record, shared_path)
    path = log_folder(master) / file_name
    _store_or_warn(master, record, path)
    return path


def install_record(master: Any, record: Record, file_name: str) -> Path:
    """Store a record in the installation, and return its path."""
    path = installed_log_folder(master) / file_name
    _store_or_warn(master, record, path)
    return path


def installed_log_folder(master: Any) -> Path:
    """The folder in the installation to which EasyBuild moves the log of a successful build."""
    return Path(master.installdir, log_path(ec=master.cfg))


def package_of_installed_record(master: Any, file_name: str) -> str | None:
    """The package whose record has that file name in the installation; None if there is no such record.

    Under `finish` or --skip, an earlier build may have put it there.
    """
    path = installed_log_folder(master) / file_name
    try:
        return read_record(path).name
    except InputError:
        return None


def publish_record(master: Any, record: Record, summary: str) -> None:
    """Remember a finished record for the test report, and have its summary repeated at the very end of the log.

    EasyBuild logs call stacks or whole steps after the tests, and has no hook between those and closing the log.
    """
    _published_records.append(record)
    stock_close_log = master.close_log

    def close_log() -> None:
        master.log.info('%s', summary)
        stock_close_log()

    if record.verdict != UNTESTED:
        master.close_log = close_log


def add_to_test_report() -> None:
    """Add a section with the published records to the file of --dump-test-report, after EasyBuild's result."""
    path = build_option('dump_test_report')
    if not path or not _published_records or not os.path.isfile(path):
        return
    report = Path(path).read_text(errors='surrogateescape')
    limit = max(COMMENT_LIMIT // len(_published_records), _MIN_CHARACTERS_PER_RECORD)
    summaries = [record_markdown(record, limit) for record in _published_records]
    section = '\n'.join([_OUR_HEADING, '', *summaries, ''])
    before, heading, after = report.partition(_OVERVIEW_HEADING)
    new_report = before + section + heading + after
    write_atomically(Path(path), new_report.encode(errors='surrogateescape'))
    _published_records.clear()


def _store_or_warn(master: Any, record: Record, path: Path) -> None:
    try:
        store(record, path)
    except OSError as error:
        print_warning('eb-testdeps cannot write %s: %s', path, error.strerror, log=master.log)
