"""Store the records of a build: beside the log, in the installation, and in EasyBuild's test report."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option, log_path

from eb_testdeps.eb.build.console import say
from eb_testdeps.eb.build.test_reports import report_record
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.multi_deps import variant_of
from eb_testdeps.record.model import UNTESTED, Record
from eb_testdeps.record.store import locked, read_record, store
from eb_testdeps.report.brief import brief_text
from eb_testdeps.support.errors import InputError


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
        stock_easyconfig=Easyconfig.of_build(master.cfg).is_stock,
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


def announce_record(master: Any, record: Record, summary: str, location: str = '') -> None:
    """Print a finished record, add it to the test report, and have its `summary` repeated at the very end of the log.

    Of a green record only the log gets the whole summary. EasyBuild logs call stacks or whole steps after the tests,
    and has no hook between those and closing the log.
    """
    say(master, brief_text(record, location) if record.is_green else summary)
    report_record(master, record)
    stock_close_log = master.close_log

    def close_log() -> None:
        master.log.info('%s', summary)
        stock_close_log()

    if record.verdict != UNTESTED:
        master.close_log = close_log


def _store_or_warn(master: Any, record: Record, path: Path) -> None:
    try:
        store(record, path)
    except OSError as error:
        print_warning('eb-testdeps cannot write %s: %s', path, error.strerror, log=master.log)
