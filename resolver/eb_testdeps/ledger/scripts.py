"""Test scripts that have ended before their first test. Each is a call, and answers for itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from eb_testdeps.ledger.faults import Context, could_not_start
from eb_testdeps.ledger.model import Run, Script
from eb_testdeps.model.findings import WARNING, Finding
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import describe_status
from eb_testdeps.support.text import one_line


def script_faults(run: Run, context: Context) -> Iterator[Finding]:
    """Only the same script, with the same arguments, variables, packages and code, makes up for one."""
    # A helper in the background, such as a server for the tests, is meant to be killed.
    has_background = any(step.before == '&' for step in as_written(run.command).steps)
    for place, script in enumerate(run.scripts):
        reason = _why_it_failed(script)
        if reason is None or (has_background and script.ended is None):
            continue
        finding = could_not_start(shown(script), reason, context, verb='ended before its first test')
        if any(later.has_reached_tests and _is_same(later, script) for later in run.scripts[place + 1 :]):
            finding = replace(finding, severity=WARNING, message=f'{finding.message}; a retry made up for it', fix=None)
        yield finding


def scripts_without_tests(run: Run) -> list[Script]:
    """Those that have succeeded, and have started no test."""
    return [script for script in run.scripts if not script.has_reached_tests and script.status == 0]


def shown(script: Script) -> str:
    """Its command, for a message."""
    return f'`python {one_line(" ".join(script.started.words), 80)}`'


def _why_it_failed(script: Script) -> str | None:
    if script.has_reached_tests:
        return None
    if script.ended is None:
        return 'its process crashed, or was killed'
    if script.ended.error:
        return script.ended.error
    return describe_status(script.status) if script.status else None


def _is_same(script: Script, other: Script) -> bool:
    return replace(script.started, time=0) == replace(other.started, time=0)
