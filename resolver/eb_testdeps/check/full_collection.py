"""Let pytest collect a whole suite, for a check that no test run follows.

This is slower than collecting only the files with a suspect import. In return it finds what the scan of the source
misses, such as an import by a computed name.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from eb_testdeps.check.collect import NO_FILE, PytestSetup, collect, nearest_repeatable, why_not_repeatable
from eb_testdeps.check.confirm import apply_collection_errors, confirm_suspects, find_suspects
from eb_testdeps.check.error_fixes import ErrorFixes
from eb_testdeps.check.needs.model import CallNeeds, Needs
from eb_testdeps.check.supply.model import Supply
from eb_testdeps.inside.protocol import PACKAGE
from eb_testdeps.model.findings import ERROR, Code, Finding, undecided
from eb_testdeps.model.hints import NO_MODULE, cause_in
from eb_testdeps.model.names import canonical
from eb_testdeps.support.files import names_in
from eb_testdeps.support.text import one_line, some

#: A name in an error such as "cannot import name 'x' from 'toy'" or "No package metadata was found for toy".
_NAME_IN_ERROR = re.compile(r"(?:'|for )([\w-]+)")


def confirm_by_full_collection(
    needs: Needs, supply: Supply, setup: PytestSetup, error_fixes: ErrorFixes
) -> tuple[Needs, Supply]:
    """Collect the pytest calls of a test command, and correct the needs and the supply accordingly.

    Collection errors that no missing or broken import explains are added to the needs as a finding.
    """
    collected = {}
    unrepeatable_calls = []
    for call_needs in needs.calls:
        call = call_needs.call
        if call.fallback or call.arguments.only_lists:
            continue
        if why_not_repeatable(call_needs):
            unrepeatable_calls.append(call_needs)
        else:
            collected[call_needs] = collect(call, setup)
    needs, supply = confirm_suspects(needs, supply, setup, collected)

    errors = {}
    for result in collected.values():
        errors.update(result.errors_by_file(setup.root))
    for call_needs in unrepeatable_calls:
        errors.update(_missing_module_errors(call_needs, setup))

    is_our_plugin_missing = PACKAGE in NO_MODULE.findall(errors.get(NO_FILE, ''))
    if is_our_plugin_missing:
        message = 'this Python ignores PYTHONPATH, so pytest cannot be asked whether it can collect the tests'
        return _add_finding(needs, undecided(message)), supply

    needs = apply_collection_errors(needs, supply, errors)
    unexplained = _unexplained_errors(errors, needs, supply)
    if unexplained:
        finding = _collection_finding(unexplained, _project_names(needs, setup), error_fixes)
        needs = _add_finding(needs, finding)
    return needs, supply


def _missing_module_errors(call_needs: CallNeeds, setup: PytestSetup) -> dict[str, str]:
    """Collect an approximation of a call that cannot be repeated exactly, and return the errors about missing modules.

    Any other error may come from the launcher or the variable that the approximation lacks.
    """
    call = nearest_repeatable(call_needs)
    if call is None:
        return {}
    errors = collect(call, setup).errors_by_file(setup.root)
    return {file: error for file, error in errors.items() if NO_MODULE.search(error)}


def _unexplained_errors(errors: Mapping[str, str], needs: Needs, supply: Supply) -> dict[str, str]:
    suspects = find_suspects(needs.imports, supply).values()
    unexplained = {}
    for file, error in errors.items():
        if not any(suspect.explains(error) for suspect in suspects):
            unexplained[file] = error
    return unexplained


def _project_names(needs: Needs, setup: PytestSetup) -> set[str]:
    """The canonical names that may be top-level modules of the project itself."""
    names = set(needs.own)
    for folder in setup.source_folders:
        for filename in names_in(folder):
            names.add(canonical(filename.partition('.')[0]))
    return names


def _collection_finding(errors: Mapping[str, str], project_names: Collection[str], error_fixes: ErrorFixes) -> Finding:
    """One finding for all collection errors that no suspect import explains.

    A project can report a missing package in any words. So this is an error, unless building the project might help.
    """
    causes = {file: _cause_of(error) for file, error in errors.items()}
    certain_files = [file for file, cause in causes.items() if not _may_need_build(cause, project_names)]
    files = certain_files or list(causes)

    file_list = some(file for file in files if file != NO_FILE)
    summary = f'pytest cannot collect {file_list or "anything"}'
    first_cause = one_line(causes[files[0]], 200)
    if not certain_files:
        return undecided(f'{summary}, unless the build changes that: {first_cause}')
    fix = error_fixes.for_error(errors[files[0]])
    return Finding(Code.COLLECTION_FAILED, ERROR, f'{summary}: {first_cause}', fix=fix)


def _cause_of(error: str) -> str:
    last_line = error.strip().rpartition('\n')[2]
    return cause_in(error) or last_line


def _may_need_build(cause: str, project_names: Collection[str]) -> bool:
    """Whether an error may be about something that the build makes: metadata, a compiled module or a generated file."""
    if any(canonical(name) in project_names for name in _NAME_IN_ERROR.findall(cause)):
        return True
    return "No module named '_" in cause or cause.startswith('FileNotFoundError')


def _add_finding(needs: Needs, finding: Finding) -> Needs:
    return replace(needs, findings=(*needs.findings, finding))
