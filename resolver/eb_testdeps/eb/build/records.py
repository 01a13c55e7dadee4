"""Where the records of a build go: beside the log, into the installation, and into EasyBuild's test report."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option, log_path

from eb_testdeps.eb.easyconfig.multi_deps import variant_of
from eb_testdeps.record.model import UNTESTED, Record
from eb_testdeps.record.store import read_record
from eb_testdeps.record.store import locked, store
from eb_testdeps.report.markdown import record_markdown
from eb_testdeps.report.markup import COMMENT_LIMIT
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import write_atomically

_HEADING = '#### Tests (eb-testdeps)'
#: The finished records of this `eb` process.
_published: list[Record] = []


def first_record(owner: Any, name: str, version: str, mode: str) -> Record:
    """A record that names a build. `owner` is the easyblock of the whole build."""
    easyconfig, ignored = os.path.basename(owner.cfg.path or ''), bool(build_option('ignore_test_failure'))
    record = Record(name, str(version), owner.full_mod_name, easyconfig, mode, failure_ignored=ignored)
    iteration = getattr(owner, 'iter_idx', 0)
    return replace(record, iteration=iteration, variant=variant_of(owner.cfg.get_ref('multi_deps'), iteration))


def log_folder(owner: Any) -> Path:
    """The folder of the build's log.

    --tmp-logdir may be relative, and the build has changed its folder since.
    """
    return Path(owner.orig_workdir, owner.logfile).resolve().parent


def _store(owner: Any, record: Record, path: Path) -> Path:
    try:
        store(record, path)
    except OSError as error:
        print_warning('eb-testdeps cannot write %s: %s', path, error.strerror, log=owner.log)
    return path


def save_record(owner: Any, record: Record, name: str) -> Path:
    """Store a record beside the log, and in EB_TESTDEPS_REPORT_DIR. Returns the first of those paths."""
    if folder := os.environ.get('EB_TESTDEPS_REPORT_DIR'):
        path = Path(owner.orig_workdir, folder, name)
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # storing will say what is wrong with the folder
                stack.enter_context(locked(path.parent, waits=True))  # builds may end at the same time
            _store(owner, record, path)
    return _store(owner, record, log_folder(owner) / name)


def install_record(owner: Any, record: Record, name: str) -> Path:
    """Put it where EasyBuild will move its log once the installation has succeeded."""
    return _store(owner, record, Path(owner.installdir, log_path(ec=owner.cfg), name))


def installed_as(owner: Any, name: str) -> str | None:
    """The software whose record has that file name in the installation, from before `finish` or --skip; or None."""
    path = Path(owner.installdir, log_path(ec=owner.cfg), name)
    with contextlib.suppress(InputError):
        return read_record(path).name
    return None


def publish(owner: Any, record: Record, text: str) -> None:
    """Keep a finished record for the test report, and repeat its text at the very end of the log.

    EasyBuild logs call stacks or whole steps after the tests, and has no hook between those and the log's closing.
    """
    _published.append(record)
    close_log = owner.close_log

    def log_and_close() -> None:
        owner.log.info('%s', text)
        close_log()

    if record.verdict != UNTESTED:
        owner.close_log = log_and_close


def add_to_test_report() -> None:
    """Add our section to the file of --dump-test-report, after EasyBuild's own result."""
    path = build_option('dump_test_report')
    if not path or not _published or not os.path.isfile(path):
        return
    text = Path(path).read_text(errors='surrogateescape')
    limit = COMMENT_LIMIT // len(_published)
    section = '\n'.join([_HEADING, '', *(record_markdown(record, max(limit, 4000)) for record in _published), ''])
    before, marker, after = text.partition('#### Overview')
    write_atomically(Path(path), f'{before}{section}{marker}{after}'.encode(errors='surrogateescape'))
    _published.clear()
