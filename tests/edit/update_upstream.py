"""Let `update` edit each upstream easyconfig that has a pytest command, for made-up failures.

Usage: update_upstream.py OUTPUT EVERY

Takes one easyconfig in EVERY, writes the edited copies to OUTPUT/KIND/, and prints the results as JSON.
"""

import json
import re
import sys
from pathlib import Path

from eb_testdeps.eb import config
from eb_testdeps.eb.commands.update import update_easyconfig
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.edit.pytest_calls import read_test_command, targets_of
from eb_testdeps.model.findings import errors
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import Record, TestResult
from eb_testdeps.shell.mentions import identifiers_in

UPSTREAM = Path(sys.prefix, 'easybuild/easyconfigs')
#: The name of a passing test beside `test_new`, and the diagnosis of that failure.
KINDS = {
    'deselect': ('test_other', 'real'),
    'prefix': ('test_newer', 'real'),
    'isolate': ('test_other', 'parallel'),
    'retry': ('test_other', 'flaky'),
}


def commands_of(easyconfig):
    """The name, version, step and command of each package that pytest tests."""
    for target in easyconfig.targets:
        command = target.settings('/source').shell_string or ''
        if 'pytest' in identifiers_in(command):
            yield target.name, target.version, 'generic', command
    for command in easyconfig.parameters.get('sanity_check_commands', ()):
        if read_test_command(re.sub(r'%\(\w+\)s', 'x', str(command))).runs_tests and 'pytest' in command:
            yield easyconfig.name, '', 'sanity-check', ''


def file_in(command):
    calls = read_test_command(command).calls
    if calls and calls[0].arguments.names_packages:
        return calls[0].arguments.targets[0].replace('.', '/') + '/test_made_up.py'
    target = ((calls and targets_of(calls[0])) or ['tests'])[0]
    return target if target.endswith('.py') else f'{target}/test_made_up.py'


def update(path, kind, name, version, step, command):
    sibling, diagnosis = KINDS[kind]
    failed = f'{file_in(command)}::test_new'
    tests = TestResult(failed, 'failed'), TestResult(f'{file_in(command)}::{sibling}', 'passed')
    known = {'verdict': 'failed', 'collected': True, 'environment': {'pytest': '8'}, 'stock_easyconfig': True}
    run = Record(name, version, step=step, tests=tests, triage=(Diagnosis(failed, diagnosis),), **known)
    deselects = {failed: 'fails for a made-up reason'} if diagnosis == 'real' else {}
    return update_easyconfig(str(path), {'run': run}, deselects, {})


def main(output, every):
    config.configure([])
    pattern = re.compile(r'^(?!#).*(runtest|sanity_check_commands)', re.M)
    paths = [
        path
        for path in sorted(UPSTREAM.glob('*/*/*.eb'))
        if 'pytest' in (text := path.read_text()) and pattern.search(text)
    ]
    results = []
    for path in paths[:: int(every)]:
        for number, (name, version, step, command) in enumerate(commands_of(Easyconfig.read(str(path)))):
            for kind in KINDS if command else ('deselect', 'prefix'):
                try:
                    document, findings = update(path, kind, name, version, step, command)
                except Exception as error:
                    raise RuntimeError(f'{path.name}, {kind}') from error
                refusals = [finding.to_json() for finding in errors(findings)]
                results.append({'file': path.name, 'kind': kind, 'diff': document.diff(), 'refusals': refusals})
                copy = Path(output, kind, str(number), path.name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(document.result())
    print(json.dumps(results))


if __name__ == '__main__':
    main(*sys.argv[1:])
