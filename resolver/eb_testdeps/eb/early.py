"""The check after the prepare step: the dependencies are loaded, and nothing has been built yet."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option

from eb_testdeps.eb.catalogue import catalogue_for
from eb_testdeps.eb.closure import recipe_of
from eb_testdeps.eb.records import first_record, publish, save_record
from eb_testdeps.eb.sources import Finder, prepare
from eb_testdeps.eb.step import encodable, mode, say
from eb_testdeps.eb.targets import Target, parameters_of, refuse_misplaced, targets_of
from eb_testdeps.errors import InputError
from eb_testdeps.findings import Finding, errors
from eb_testdeps.needs.archive import holds_module
from eb_testdeps.needs.gather import Suite
from eb_testdeps.profiles import profile_of
from eb_testdeps.record.model import FAILED, FILE_NAME
from eb_testdeps.report.text import headline, record_text
from eb_testdeps.run.machine.hardware import plan_hardware
from eb_testdeps.settings import ENFORCE, OFF
from eb_testdeps.supply.model import Package
from eb_testdeps.verdict.check import check_ahead
from eb_testdeps.words import count

_NO_TESTS = ('skip_test_step', 'extended_dry_run', 'module_only', 'sanity_check_only', 'skip')
_STOPS_BEFORE_TESTS = ('prepare', 'configure', 'build')
#: The easyblock and the hooks may each ask for the check. A bundle's components share its log.
_checked: set[tuple[str, int]] = set()


def check_early(block: Any) -> None:
    if mode() == OFF or any(map(build_option, _NO_TESTS)) or block.cfg['stop'] in _STOPS_BEFORE_TESTS:
        return
    turn = block.logfile, getattr(block, 'iter_idx', 0)
    if getattr(block, 'is_extension', False) or turn in _checked:
        return
    _checked.add(turn)
    try:
        targets = _targets(block)
    except InputError as error:
        _stop(block, str(error))
        return
    except Exception as error:  # a fault of ours must not stop a build
        say(block, f'eb-testdeps cannot read this easyconfig, so it checks nothing before the build: {error!r}')
        return
    for target in targets:
        try:
            findings = _check(block, target)
        except Exception as error:  # the check never stops tests that could have run, not even by a fault of its own
            say(block, f'eb-testdeps cannot check the tests of {target.name} yet, so the test step decides: {error}')
            continue
        if not errors(findings):
            say(
                block,
                f'eb-testdeps: nothing known so far stops the tests of {target.name} '
                f'({count(len(findings), "lesser finding")})',
            )
            continue
        record = replace(first_record(block, target.name, target.version, mode()), findings=tuple(findings))
        record = replace(record, verdict=FAILED, finished=True)
        if mode() == ENFORCE and not record.failure_ignored:
            text = record_text(record, str(save_record(block, record, FILE_NAME)))
            say(block, text)
            publish(block, record, text)
        _stop(block, '\n'.join(headline(record)))


def _stop(block: Any, message: str) -> None:
    if mode() == ENFORCE and not build_option('ignore_test_failure'):
        raise EasyBuildError('%s', encodable(message))
    print_warning('eb-testdeps would stop here: %s', encodable(message), log=block.log)


def _targets(block: Any) -> list[Target]:
    """Those whose tests this build will run, in a way that we can read."""
    parameters = parameters_of(block.cfg)
    try:
        everything = targets_of(parameters, recipe_of(block.cfg), block.cfg.template_values)
    except InputError:  # EasyBuild has accepted it, so it is we who cannot read it
        return []
    if any(target.is_ours for target in everything) or hasattr(block, 'testdeps') or 'test_paths' in parameters:
        refuse_misplaced(parameters, block.cfg.unknown_keys, everything)
    reached = [t for t in everything if t.index is None or block.exts and not build_option('skip_extensions')]
    wanted = [t for t in reached if not t.own_tests and not t.is_skipped]
    # Stock EasyBuild runs a string and nothing else, and has no use for our opinion of other values.
    return [t for t in wanted if (t.is_ours or isinstance(t.options.get('runtest'), str)) and t.settings().has_tests]


def _check(block: Any, target: Target) -> list[Finding]:
    settings, env = target.settings(), dict(os.environ)
    if settings.gpu == 'require':
        profile = profile_of(target.easyblock, env, [package.name for package in target.promised])
        if missing := errors(plan_hardware(settings, profile, target.suite(None).command, env).findings):
            return missing
    if target.index is None:
        return _judge(block, target, target.suite(block.cfg['start_dir'] or None, env=env))
    source = block.exts[target.index].get('src')
    if not source or source.endswith('.whl'):
        return _judge(block, target, target.suite(None, env=env))
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        prepared = prepare(target, source, Finder(block.cfg.path, block.name), scratch)
        return _judge(block, target, target.suite(prepared.root, prepared.view, env))


def _judge(block: Any, target: Target, suite: Suite) -> list[Finding]:
    # A component of any kind may bring Python bindings under its own name.
    components = [Package(cfg['name'], None) for cfg, _ in getattr(block, 'comp_instances', ())]
    promised = [*components, *target.promised, Package(target.name, None)]
    catalogue = catalogue_for(block.cfg, os.environ.get('EBVERSIONPYTHON'))
    python, waivers = getattr(block, 'python_cmd', None) or 'python', target.settings().waivers
    listed = [Package(d['name'], d['version'], owner='the easyconfig') for d in block.cfg.dependencies() if d['name']]
    checked = check_ahead(suite, python, catalogue, waivers, listed, promised)
    if errors(checked.findings) and target.index is not None and checked.supply:
        # An easyconfig states one import name of a package at most. Its archive holds them all.
        archives = [source['path'] for source in block.src] + [
            ext['src'] for ext in block.exts[: target.index] if 'src' in ext
        ]
        absent = [n.name for n in checked.needs.imports if n.required and not checked.supply.can_import(n.name)]
        own = block.exts[target.index].get('src')
        held = [name for name in absent if any(holds_module(archive, name) for archive in archives if archive != own)]
        if held:
            promised += [Package(name, None, (name,)) for name in held]
            checked = check_ahead(suite, python, catalogue, waivers, listed, promised)
    return list(checked.findings)
