"""Convert each shell-string `runtest` of an easyconfig, and turn the early check on."""

from __future__ import annotations

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eb_testdeps.eb.parameters import STOCK_PARAMETERS
from eb_testdeps.eb.recipes import kind_of, read_parameters, well_formed
from eb_testdeps.eb.sources import Finder, prepare, source_name
from eb_testdeps.eb.targets import Target, targets_of
from eb_testdeps.edit import convert
from eb_testdeps.edit.coverage import coverage_notes
from eb_testdeps.edit.document import Document
from eb_testdeps.errors import InputError
from eb_testdeps.files import MIB, decode, read_bytes, read_text
from eb_testdeps.findings import ERROR, NOTE, Code, Finding, ranked
from eb_testdeps.parameters import PARAMETERS
from eb_testdeps.settings import DEFAULT_TEST_TIMEOUT
from eb_testdeps.shell.translate import translate
from eb_testdeps.supply.recipe import summarise

_OURS = {'PythonPackage': 'PytestPackage', 'PythonBundle': 'PytestBundle'}
_WHAT_CHANGES = (
    'the tests will now import the installed package, and may take only test code from the source tree; '
    f'a test may run for {DEFAULT_TEST_TIMEOUT // 60} minutes. Build once to see that this holds'
)


@dataclass
class Conversion:
    document: Document
    converted: int = 0
    findings: list[Finding] = field(default_factory=list)


def _targets(path: str, parameters: dict[str, Any]) -> list[Target]:
    with well_formed(path):
        return targets_of(parameters, summarise(path, parameters, kind_of))


def _command(target: Target) -> str | None:
    runtest = target.options.get('runtest')
    runtest = runtest[0] if isinstance(runtest, tuple) and len(runtest) == 1 else runtest
    return runtest if isinstance(runtest, str) and target.options.get('test_paths') is None else None


def convert_easyconfig(path: str, source: str | None = None) -> Conversion:
    parameters = read_parameters(path)
    result = Conversion(Document(path, read_bytes(path)))
    targets = [target for target in _targets(path, parameters) if _command(target)]
    for target in targets:
        try:
            _convert(result, target, parameters, source)
            result.converted += 1
        except InputError as error:
            severity = ERROR if 'pytest' in str(_command(target)) or len(targets) == 1 else NOTE
            result.findings.append(
                Finding(Code.NOT_CONVERTED, severity, f'the runtest of {target.name} is left as it is: {error}')
            )
    if not targets:
        done = any(target.options.get('test_paths') is not None for target in _targets(path, parameters))
        reason = 'it has test_paths already' if done else 'no Python package in it has a runtest string'
        result.findings.append(
            Finding(Code.NOT_CONVERTED, NOTE if done else ERROR, f'there is nothing to convert: {reason}')
        )
    if result.converted:
        if parameters.get('easyblock') in _OURS:
            convert.rename_easyblock(result.document, None, _OURS[parameters['easyblock']])
        _verify(result, parameters)
    return result


def _convert(result: Conversion, target: Target, parameters: dict[str, Any], source: str | None) -> None:
    document, easyblock, own = result.document, parameters.get('easyblock'), target.easyblock.__name__
    if not target.is_ours and (own != 'PythonPackage' or easyblock not in _OURS and target.index is None):
        raise InputError(f'its easyblock, {own}, is not one that PytestPackage can stand in for')
    if target.index is not None and not target.is_ours and easyblock not in (*_OURS, 'PytestBundle'):
        raise InputError(f'the easyblock of its bundle, {easyblock}, is not one that PytestBundle can stand in for')
    options = None if target.index is None else convert.extension_options(document, target.index)
    old = {name: target.options.get(name) or '' for name in STOCK_PARAMETERS}
    new = translate(_command(target) or '', old['pretestopts'], old['testopts'])
    for name in new.keys() & PARAMETERS.keys() & target.options.keys():
        raise InputError(f'it has a {name} already')
    notes = [_WHAT_CHANGES]
    finder, archive = Finder(document.path, parameters['name']), source_name(target)
    source = source or archive and finder.find(archive)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        root = prepare(target, source, finder, scratch).root if source else None
        notes += coverage_notes(target.suite(root).command.calls, root)
        if 'deselected_tests' in new:
            new['deselected_tests'], of_rules = _as_rules(new['deselected_tests'], root)
            notes += of_rules
    if 'CUDA_VISIBLE_DEVICES' in new.get('test_env', {}):
        notes.append("without CUDA_VISIBLE_DEVICES in test_env, each worker would get one of the job's own GPUs")
    convert.rewrite(document, options, old, new)
    if options and target.options.get('easyblock') == 'PythonPackage':
        convert.rename_easyblock(document, options, 'PytestPackage')
    result.findings = ranked([*result.findings, *(Finding(Code.CONVERTED, NOTE, note) for note in notes)])


def _as_rules(prefixes: list[str], root: str | None) -> tuple[list[str], list[str]]:
    """--deselect matches by prefix, and an id does not. Where that matters, the rule becomes a glob."""
    rules, unsure = [], False
    for prefix in prefixes:
        file, _, rest = prefix.partition('::')
        path = Path(root or '/', file)
        if not rest:
            exact = prefix.endswith(('.py', '/')) or bool(root and [*path.parent.glob(path.name + '*')] == [path])
        elif '[' in rest or rest.endswith(':'):
            exact = rest.endswith(']')
        elif root and path.is_file():
            exact = not re.search(rf'(def|class)\s+{re.escape(rest.rpartition("::")[2])}\w', read_text(path, 16 * MIB))
        else:
            exact = unsure = True
        rules.append(prefix if exact else f'glob:{prefix}*')
    note = (
        '--deselect also drops tests whose id merely starts with its value; '
        'those will now run (--source looks for them)'
    )
    return rules, [note] * unsure


def _verify(result: Conversion, before: dict[str, Any]) -> None:
    """The result must read as an easyconfig, and differ from the original only in what we meant to change."""

    def rest(parameters: dict[str, Any]) -> dict[str, Any]:
        ours = {*PARAMETERS, *STOCK_PARAMETERS, 'easyblock'}
        kept = {
            key: value for key, value in parameters.items() if key not in ours and not key.startswith(('_', 'local_'))
        }
        if 'exts_list' in kept:
            kept['exts_list'] = [
                (*e[:2], rest(e[2])) if e[2:] and isinstance(e[2], dict) else e for e in kept['exts_list']
            ]
        return kept

    path = result.document.path
    after = read_parameters(path, decode(result.document.result()))
    composed = sum(bool(target.settings().paths) for target in _targets(path, after))
    if rest(after) != rest(before) or composed < result.converted:
        raise InputError(f'{path}: cannot be converted without changing other parameters')
