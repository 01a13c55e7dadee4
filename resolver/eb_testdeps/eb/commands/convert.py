"""Convert each shell-string `runtest` of an easyconfig, and turn the early check on."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field

from eb_testdeps.eb.easyconfig.differences import apart_from_tests
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS
from eb_testdeps.eb.easyconfig.sources import prepare
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.edit import convert
from eb_testdeps.edit.convert import as_rules, coverage_notes
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.places import extension_options
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, ranked
from eb_testdeps.model.parameters import PARAMETERS
from eb_testdeps.model.settings import DEFAULT_TEST_TIMEOUT
from eb_testdeps.shell.mentions import identifiers_in
from eb_testdeps.shell.translate import translate
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_bytes
from eb_testdeps.support.shapes import check_shape

_OURS = {'PythonPackage': 'PytestPackage', 'PythonBundle': 'PytestBundle'}
_WHAT_CHANGES = (
    'the tests will now import the installed package, and may take only test code from the source tree; '
    f'a test may run for {DEFAULT_TEST_TIMEOUT // 60} minutes. Build once to see that this holds'
)


@dataclass
class Conversion:
    """An easyconfig with its edits, which are not written yet."""

    document: Document
    #: How many test commands were converted.
    converted: int = 0
    findings: list[Finding] = field(default_factory=list)


def convert_easyconfig(path: str, source: str | None = None) -> Conversion:
    """Convert what can be converted, and say why the rest cannot. `source` takes the place of the easyconfig's."""
    easyconfig = Easyconfig.read(path)
    return convert_targets(Document(path, read_bytes(path)), easyconfig, easyconfig.targets, source)


def convert_targets(
    document: Document, easyconfig: Easyconfig, targets: Sequence[Target], source: str | None = None
) -> Conversion:
    """The same for some packages of an easyconfig, whose text the document has."""
    result = Conversion(document)
    commands = [(target, command) for target in targets if (command := _command(target))]
    for target, command in commands:
        try:
            notes = _convert(result.document, easyconfig, target, command, source)
        except InputError as error:
            may_be_pytest = any('pytest' in name for name in identifiers_in(command))
            severity = ERROR if may_be_pytest or len(commands) == 1 else NOTE
            message = f'the runtest of {target.name} is left as it is: {error}'
            result.findings.append(Finding(Code.NOT_CONVERTED, severity, message))
        else:
            result.converted += 1
            result.findings = ranked([*result.findings, *(Finding(Code.CONVERTED, NOTE, note) for note in notes)])
    if not commands:
        result.findings.append(_nothing_to_convert(easyconfig))
    if result.converted:
        if ours := _OURS.get(easyconfig.parameters.get('easyblock', '')):
            convert.rename_easyblock(result.document, None, ours)
        _verify(result, easyconfig)
    return result


def _command(target: Target) -> str | None:
    runtest = target.options.get('runtest')
    if isinstance(runtest, tuple) and len(runtest) == 1:
        (runtest,) = runtest
    return runtest if isinstance(runtest, str) and target.options.get('test_paths') is None else None


def _nothing_to_convert(easyconfig: Easyconfig) -> Finding:
    if any(target.options.get('test_paths') is not None for target in easyconfig.targets):
        return Finding(Code.NOT_CONVERTED, NOTE, 'there is nothing to convert: it has test_paths already')
    message = 'there is nothing to convert: no Python package in it has a runtest string'
    return Finding(Code.NOT_CONVERTED, ERROR, message)


def _convert(document: Document, easyconfig: Easyconfig, target: Target, command: str, source: str | None) -> list[str]:
    """Edit one target's parameters, and return what to know about the result."""
    _refuse_other_easyblocks(target, easyconfig.parameters.get('easyblock'))
    options = None if target.index is None else extension_options(document, target.index)
    old = {name: target.options.get(name) or '' for name in STOCK_PARAMETERS}
    for name in ('pretestopts', 'testopts'):
        check_shape(old[name], str, name)
    new = translate(command, old['pretestopts'], old['testopts'])
    for name in new.keys() & PARAMETERS.keys() & target.options.keys():
        raise InputError(f'it has a {name} already')
    notes = [_WHAT_CHANGES]
    source = source or easyconfig.finder.source_of(target)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        root = prepare(target, source, easyconfig.finder, scratch).root if source else None
        notes += coverage_notes(target.suite(root).command.calls, root)
        if 'deselected_tests' in new:
            new['deselected_tests'], of_rules = as_rules(new['deselected_tests'], root)
            notes += of_rules
    if 'CUDA_VISIBLE_DEVICES' in new.get('test_env', {}):
        notes.append("without CUDA_VISIBLE_DEVICES in test_env, each worker would get one of the job's own GPUs")
    elif easyconfig.dependency_versions.keys() & {'CUDA', 'CUDAcore', 'HIP', 'ROCm'}:
        notes.append("each worker will see one of the job's GPUs; tests that need several then run with all of them")
    convert.rewrite(document, options, old, new)
    if options and target.options.get('easyblock') == 'PythonPackage':
        convert.rename_easyblock(document, options, 'PytestPackage')
    return notes


def use_our_easyblocks(document: Document, easyconfig: Easyconfig, target: Target) -> None:
    """Name ours in place of the stock ones. Raises InputError if they cannot stand in for those."""
    top_level = easyconfig.parameters.get('easyblock')
    _refuse_other_easyblocks(target, top_level)
    if target.index is not None and target.options.get('easyblock') == 'PythonPackage':
        convert.rename_easyblock(document, extension_options(document, target.index), 'PytestPackage')
    if top_level in _OURS:
        convert.rename_easyblock(document, None, _OURS[top_level])


def _refuse_other_easyblocks(target: Target, top_level: str | None) -> None:
    if target.is_ours:
        return
    own = getattr(target.easyblock, '__name__', 'which is unknown')
    if own != 'PythonPackage' or target.index is None and top_level not in _OURS:
        raise InputError(f'its easyblock, {own}, is not one that PytestPackage can stand in for')
    if top_level not in (*_OURS, 'PytestBundle'):
        raise InputError(f'the easyblock of its bundle, {top_level}, is not one that PytestBundle can stand in for')


def _verify(result: Conversion, before: Easyconfig) -> None:
    """The result must read as an easyconfig, and differ from the original only in what we meant to change."""
    after = Easyconfig.read(before.path, result.document.result())
    composed = sum(bool(target.settings().composed) for target in after.targets)
    if apart_from_tests(after.parameters) != apart_from_tests(before.parameters) or composed < result.converted:
        raise InputError(f'{before.path}: cannot be converted without changing other parameters')
