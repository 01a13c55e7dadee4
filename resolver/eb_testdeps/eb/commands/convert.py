"""`convert`: turn each `runtest` string of an easyconfig into our parameters, and switch to our easyblocks."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eb_testdeps.eb.easyconfig.differences import without_test_parameters
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS
from eb_testdeps.eb.easyconfig.sources import prepare_source
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.edit.convert import replace_runtest, set_easyblock
from eb_testdeps.edit.convert_caveats import convert_deselects, coverage_notes
from eb_testdeps.edit.definitions import extension_options
from eb_testdeps.edit.document import Document
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding, ranked
from eb_testdeps.model.parameters import PARAMETERS
from eb_testdeps.model.settings import DEFAULT_TEST_TIMEOUT
from eb_testdeps.shell.mentions import identifiers_in
from eb_testdeps.shell.translate import translate
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_bytes
from eb_testdeps.support.shapes import check_shape

#: Our easyblock for each stock easyblock that it can replace.
_REPLACEMENTS = {'PythonPackage': 'PytestPackage', 'PythonBundle': 'PytestBundle'}
_GPU_DEPENDENCIES = frozenset(['CUDA', 'CUDAcore', 'HIP', 'ROCm'])
_NEEDS_US_NOTE = (
    'the result needs easybuild-testdeps, so it cannot go upstream: stock EasyBuild refuses it, or runs no tests'
)
_CONVERSION_NOTE = (
    'the tests will now import the installed package, and may take only test code from the source tree; '
    f'a test may run for {DEFAULT_TEST_TIMEOUT // 60} minutes. Build once to see that this holds'
)


@dataclass
class Conversion:
    """The result of `convert`. The document has the edits, which are not written to the file yet."""

    document: Document
    #: How many test commands were converted.
    converted: int = 0
    findings: list[Finding] = field(default_factory=list)


def convert_easyconfig(path: str, source: str | None = None) -> Conversion:
    """Convert what can be converted, and say why the rest cannot. `source` replaces the easyconfig's own source."""
    easyconfig = Easyconfig.read(path)
    return convert_targets(Document(path, read_bytes(path)), easyconfig, easyconfig.targets, source)


def convert_targets(
    document: Document, easyconfig: Easyconfig, targets: Sequence[Target], source: str | None = None
) -> Conversion:
    """Convert the test commands of some of an easyconfig's packages. `document` has the easyconfig's text."""
    commands = []
    for target in targets:
        command = _unconverted_command(target)
        if command:
            commands.append((target, command))
    if not commands:
        return Conversion(document, findings=[_nothing_to_convert(easyconfig)])

    conversion = Conversion(document)
    for target, command in commands:
        try:
            notes = _convert_target(document, easyconfig, target, command, source)
        except InputError as error:
            # In a bundle, a command that plainly runs something else than pytest is no error.
            may_run_pytest = any('pytest' in name for name in identifiers_in(command))
            severity = ERROR if may_run_pytest or len(commands) == 1 else NOTE
            message = f'the runtest of {target.name} is left as it is: {error}'
            conversion.findings.append(Finding(Code.NOT_CONVERTED, severity, message))
        else:
            conversion.converted += 1
            conversion.findings += [Finding(Code.CONVERTED, NOTE, note) for note in notes]
            conversion.findings = ranked(conversion.findings)

    if conversion.converted:
        _replace_top_level_easyblock(document, easyconfig)
        _verify(conversion, easyconfig)
    return conversion


def use_our_easyblocks(document: Document, easyconfig: Easyconfig, target: Target) -> None:
    """Replace the stock easyblocks that build a package with ours. Raises InputError if ours cannot replace them."""
    _refuse_other_easyblocks(easyconfig, target)
    _replace_extension_easyblock(document, target)
    _replace_top_level_easyblock(document, easyconfig)


def _unconverted_command(target: Target) -> str | None:
    """A package's `runtest` string; None if it has none, or has `test_paths` already."""
    if target.options.get('test_paths') is not None:
        return None
    runtest = target.options.get('runtest')
    if isinstance(runtest, tuple) and len(runtest) == 1:  # a stray comma after the string
        runtest = runtest[0]
    if isinstance(runtest, str):
        return runtest
    return None


def _nothing_to_convert(easyconfig: Easyconfig) -> Finding:
    if any(target.options.get('test_paths') is not None for target in easyconfig.targets):
        return Finding(Code.NOT_CONVERTED, NOTE, 'there is nothing to convert: it has test_paths already')
    message = 'there is nothing to convert: no Python package in it has a runtest string'
    return Finding(Code.NOT_CONVERTED, ERROR, message)


def _convert_target(
    document: Document, easyconfig: Easyconfig, target: Target, command: str, source: str | None
) -> list[str]:
    """Edit one package's parameters, and return the notes for the user on what behaves differently now."""
    _refuse_other_easyblocks(easyconfig, target)
    options = None
    if target.index is not None:
        options = extension_options(document, target.index)

    old_values = {name: target.options.get(name) or '' for name in STOCK_PARAMETERS}
    for name in ('pretestopts', 'testopts'):
        check_shape(old_values[name], str, name)
    new_values = translate(command, old_values['pretestopts'], old_values['testopts'])
    for name in new_values:
        if name in PARAMETERS and name in target.options:
            raise InputError(f'it has a {name} already')

    notes = [_CONVERSION_NOTE]
    if easyconfig.is_stock:
        notes.insert(0, _NEEDS_US_NOTE)
    source = source or easyconfig.finder.source_of(target)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        root = None
        if source:
            root = prepare_source(target, source, easyconfig.finder, scratch).root
        notes += coverage_notes(target.suite(root).command.calls, root)
        if 'deselected_tests' in new_values:
            deselects = convert_deselects(new_values['deselected_tests'], root)
            new_values['deselected_tests'] = deselects.rule_ids
            notes += deselects.notes
    notes += _gpu_notes(easyconfig, new_values)

    replace_runtest(document, options, old=old_values, new=new_values)
    _replace_extension_easyblock(document, target)
    return notes


def _gpu_notes(easyconfig: Easyconfig, new_values: Mapping[str, Any]) -> list[str]:
    if 'CUDA_VISIBLE_DEVICES' in new_values.get('test_env', {}):
        return ["without CUDA_VISIBLE_DEVICES in test_env, each worker would get one of the job's own GPUs"]
    if easyconfig.dependency_versions.keys() & _GPU_DEPENDENCIES:
        return ["each worker will see one of the job's GPUs; tests that need several then run with all of them"]
    return []


def _refuse_other_easyblocks(easyconfig: Easyconfig, target: Target) -> None:
    """Raise InputError unless a package is built by our easyblocks, or by stock ones that ours can replace."""
    if target.is_ours:
        return
    top_level = easyconfig.parameters.get('easyblock')
    easyblock = target.easyblock_name or 'which is unknown'
    if easyblock != 'PythonPackage' or (target.index is None and top_level not in _REPLACEMENTS):
        raise InputError(f'its easyblock, {easyblock}, is not one that PytestPackage can stand in for')
    if top_level not in (*_REPLACEMENTS, 'PytestBundle'):
        raise InputError(f'the easyblock of its bundle, {top_level}, is not one that PytestBundle can stand in for')


def _replace_extension_easyblock(document: Document, target: Target) -> None:
    """Have an extension that names PythonPackage name PytestPackage. Any other gets that from its bundle."""
    if target.index is not None and target.options.get('easyblock') == 'PythonPackage':
        set_easyblock(document, extension_options(document, target.index), 'PytestPackage')


def _replace_top_level_easyblock(document: Document, easyconfig: Easyconfig) -> None:
    easyblock = easyconfig.parameters.get('easyblock')
    if easyblock in _REPLACEMENTS:
        set_easyblock(document, options=None, name=_REPLACEMENTS[easyblock])


def _verify(conversion: Conversion, original: Easyconfig) -> None:
    """Raise InputError unless the result is a valid easyconfig that differs from the original only in its tests."""
    result = Easyconfig.read(original.path, conversion.document.result())
    targets_with_paths = [target for target in result.targets if target.settings().composed]
    is_rest_unchanged = without_test_parameters(result.parameters) == without_test_parameters(original.parameters)
    if not is_rest_unchanged or len(targets_with_paths) < conversion.converted:
        raise InputError(f'{original.path}: cannot be converted without changing other parameters')
