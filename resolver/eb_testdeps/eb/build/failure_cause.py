"""End a build that has failed outside its tests with the cause and the fix, as `eb-testdeps explain` gives them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.run import RunShellCmdError

from eb_testdeps.eb.build.console import encodable
from eb_testdeps.eb.build.test_reports import report_failure, report_problem
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.explain.build_errors import BuildError
from eb_testdeps.explain.step_errors import OutputErrors
from eb_testdeps.explain.without_tests import failed_step_findings
from eb_testdeps.model.findings import Finding
from eb_testdeps.report.text import finding_lines
from eb_testdeps.support.text import joined, uncoloured

_MAX_FINDINGS = 6


@contextlib.contextmanager
def explaining_failures(master: Any) -> Iterator[None]:
    """Add the cause to an error of the block. EasyBuild's own message stays in front, since bots read it."""
    try:
        yield
    except EasyBuildError as error:
        try:
            findings = _causes(master, error)
        except Exception as fault:  # a fault of ours must not hide EasyBuild's error
            master.log.warning('eb-testdeps cannot explain this failure: %r', fault)
        else:
            _add_causes(master, error, findings)
        report_failure(master, error.msg)
        raise
    except Exception as error:
        report_failure(master, repr(error))
        raise


def _causes(master: Any, error: Any) -> list[Finding]:
    easyconfig = Easyconfig.of_build(master.cfg)
    has_our_fix = '\n  fix: ' in error.msg
    if has_our_fix or not easyconfig.python_targets:
        return []

    command = ''
    output = ''
    if failed := _failed_command(error):
        command = str(failed.cmd)
        output = uncoloured(joined('\n', failed.output, failed.stderr))
    catalogue = easyconfig.catalogue(os.environ.get('EBVERSIONPYTHON'))
    # A missing package may well be a build dependency, which is then to become a runtime one.
    present = {dependency.name: dependency.version for dependency in easyconfig.runtime_dependencies}
    build_error = BuildError(tuple(error.msg.splitlines()), step=master.current_step or '')
    output_errors = OutputErrors.of(output.splitlines())
    return failed_step_findings(build_error, command, output_errors, lambda: replace(catalogue, present=present))


def _failed_command(error: BaseException | None) -> Any:
    while error is not None and not isinstance(error, RunShellCmdError):
        error = error.__cause__ or error.__context__
    return error


def _add_causes(master: Any, error: Any, findings: list[Finding]) -> None:
    if not findings:
        return
    lines = []
    for finding in findings[:_MAX_FINDINGS]:
        lines += finding_lines(replace(finding, package=None, evidence=()), first=f'cause: {finding.message}')
    error.msg = encodable('\n'.join([error.msg.rstrip(), *lines]))
    report_problem(master, joined('; fix: ', findings[0].message, findings[0].fix))
