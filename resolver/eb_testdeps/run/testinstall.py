"""Warn if an easyconfig has `testinstall`, and its tests import the source tree all the same."""

from __future__ import annotations

import os
import shlex

from eb_testdeps.check.needs.pytest_config import find_config
from eb_testdeps.check.supply.model import TEST_INSTALLATION
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Job
from eb_testdeps.shell.command import Call
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within


def unused_installation_findings(job: Job, record: Record) -> list[Finding]:
    """With `test_paths` there is nothing to warn of, because those tests are made to import the installation."""
    path = record.environment.get('imported', {}).get('path')
    if not path or not job.software.has_test_installation or not job.settings.shell_string:
        return []
    root = os.path.realpath(job.root)
    path = os.path.realpath(path)
    if not is_within(path, root):
        return []
    file = os.path.relpath(path, root)
    message = f'despite testinstall, the tests imported {file} from the source tree, and not what is built'
    return [Finding(Code.NOT_BUILT, WARNING, message, fix=_fix_for(job, record, os.path.dirname(file)))]


def option_against_pythonpath(call: Call, import_name: str) -> str:
    """The option that takes the package's source out of pytest's `pythonpath` setting; empty if it is not in that."""
    try:
        config = find_config(call.cwd, call.arguments)
        entries = config.words('pythonpath')
    except InputError:
        return ''
    others = []
    for entry in entries:
        package = os.path.join(config.rootdir, entry, import_name)
        if not os.path.exists(package) and not os.path.exists(f'{package}.py'):
            others.append(entry)
    if others == entries:
        return ''
    return shlex.join(['-o', f'pythonpath={shlex.join(others)}'])


def _fix_for(job: Job, record: Record, package_folder: str) -> str | None:
    calls = job.suite.command.calls
    if not calls:
        return None
    if package_folder and all(test.id.startswith(f'{package_folder}/') for test in record.tests):
        command = f'cd ${TEST_INSTALLATION} && pytest --pyargs {job.software.import_name}'
        return f'if the tests are installed too, run `{command}`'
    if option := option_against_pythonpath(calls[0], job.software.import_name or ''):
        return f"pass pytest `{option}`, since the project's settings put the source tree first"
    if any(call.as_module for call in calls):
        return 'run `pytest`, since `python -m pytest` puts the source tree first'
    if any(call.arguments.has('--import-mode') for call in calls):
        return None
    return 'pass pytest --import-mode=append (a guess)'
