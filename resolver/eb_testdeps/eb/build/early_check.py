"""The check after the prepare step: the dependencies are loaded, and nothing has been built yet."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option
from easybuild.tools.hooks import load_hooks

from eb_testdeps.check.checks import Checked, check_before_build
from eb_testdeps.check.needs.archive import holds_module
from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.check.supply.model import Package
from eb_testdeps.eb.build.console import encodable, say
from eb_testdeps.eb.easyconfig.easyblocks import profile_of
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.build.site_hooks import hooks_file
from eb_testdeps.eb.build.records import first_record, publish, save_record
from eb_testdeps.eb.build.base_step import mode
from eb_testdeps.eb.easyconfig.sources import prepare
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.eb.build.jobs import without_foreign_toolkits
from eb_testdeps.model.findings import Finding, errors
from eb_testdeps.model.settings import ENFORCE, OFF
from eb_testdeps.record.model import FAILED, FILE_NAME
from eb_testdeps.report.text import headline, record_text
from eb_testdeps.run.machine.hardware import plan_hardware
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text
from eb_testdeps.support.text import count

_NO_TESTS = ('skip_test_step', 'extended_dry_run', 'module_only', 'sanity_check_only', 'skip')
_STOPS_BEFORE_TESTS = ('prepare', 'configure', 'build')
_LATER_HOOK = re.compile(r'(pre|post)_(configure|build|test|install|extensions|single_extension|run_shell_cmd)_hook')
_OF_TESTS = re.compile(r'testopts|runtest|test_(paths|env|groups)|skipsteps|PYTHONPATH|PYTEST_ADDOPTS')
#: The easyblock and the hooks may each ask for the check. A bundle's components share its log.
_checked: set[tuple[str, int]] = set()


def check_early(block: Any) -> None:
    """Check what the tests of this build will need, once, and stop the build if they are sure to lack something."""
    if mode() == OFF or any(map(build_option, _NO_TESTS)) or block.cfg['stop'] in _STOPS_BEFORE_TESTS:
        return
    turn = block.logfile, getattr(block, 'iter_idx', 0)
    if getattr(block, 'is_extension', False) or turn in _checked:
        return
    _checked.add(turn)
    try:
        easyconfig = Easyconfig.of_build(block.cfg)
        targets = _targets(block, easyconfig)
    except InputError as error:
        _stop(block, str(error))
        return
    except Exception as error:  # a fault of ours must not stop a build
        say(block, f'eb-testdeps cannot read this easyconfig, so it checks nothing before the build: {error!r}')
        return
    for target in targets:
        try:
            findings = _check(block, easyconfig, target)
        except Exception as error:  # the check never stops tests that could have run, not even by a fault of its own
            say(block, f'eb-testdeps cannot check the tests of {target.name} yet, so the test step decides: {error}')
        else:
            _report(block, target, findings)


def _targets(block: Any, easyconfig: Easyconfig) -> list[Target]:
    """Those whose tests this build will run, in a way that we can read."""
    if easyconfig.uses_our_easyblocks:
        easyconfig.refuse_misplaced_parameters()
    installs_extensions = block.exts and not build_option('skip_extensions')

    def will_run(target: Target) -> bool:
        if target.own_tests or target.is_skipped or target.index is not None and not installs_extensions:
            return False
        # Stock EasyBuild runs a string and nothing else, and has no use for our opinion of other values.
        return (target.is_ours or isinstance(target.options.get('runtest'), str)) and target.settings().has_tests

    return list(filter(will_run, easyconfig.targets))


def _check(block: Any, easyconfig: Easyconfig, target: Target) -> list[Finding]:
    settings, env = target.settings(), dict(os.environ)
    if settings.gpu == 'require':
        names = [package.name for package in target.promised]
        profile = profile_of(target.easyblock, without_foreign_toolkits(env, easyconfig), names)
        if missing := errors(plan_hardware(settings, profile, target.suite(None).command, env).findings):
            return missing
    judge = partial(_judge, block, easyconfig, target)
    if target.index is None:
        return judge(target.suite(block.cfg['start_dir'] or None, env=env))
    source = block.exts[target.index].get('src')
    if not source or source.endswith('.whl'):
        return judge(target.suite(None, env=env))
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        prepared = prepare(target, source, easyconfig.finder, scratch)
        return judge(target.suite(prepared.root, prepared.edits, env))


def _judge(block: Any, easyconfig: Easyconfig, target: Target, suite: Suite) -> list[Finding]:
    dependencies = easyconfig.dependency_versions.items()
    check = partial(
        check_before_build,
        suite,
        python=getattr(block, 'python_cmd', None) or 'python',
        catalogue=easyconfig.catalogue(os.environ.get('EBVERSIONPYTHON')),
        waivers=target.settings().waivers,
        listed=[Package(name, version, owner='the easyconfig') for name, version in dependencies],
    )
    # A component of any kind may bring Python bindings under its own name.
    components = [Package(cfg['name'], None) for cfg, _ in getattr(block, 'comp_instances', ())]
    promised = [*components, *target.promised, Package(target.name, None)]
    checked = check(promised=promised)
    if errors(checked.findings) and (held := _held_by_earlier_sources(block, target, checked)):
        checked = check(promised=[*promised, *held])
    return list(checked.findings)


def _held_by_earlier_sources(block: Any, target: Target, checked: Checked) -> list[Package]:
    """What seems missing, and lies in an archive that is installed earlier. An easyconfig states one name at most."""
    if target.index is None or checked.supply is None:
        return []
    archives = {source['path'] for source in block.src}
    archives.update(extension['src'] for extension in block.exts[: target.index] if 'src' in extension)
    archives.discard(block.exts[target.index].get('src'))
    absent = [need.name for need in checked.needs.imports if need.required and not checked.supply.can_import(need.name)]
    held = (name for name in absent if any(holds_module(archive, name) for archive in archives))
    return [Package(name, None, (name,)) for name in held]


def _report(block: Any, target: Target, findings: list[Finding]) -> None:
    if not errors(findings):
        remarks = count(len(findings), 'warning or note', 'warnings or notes')
        say(block, f'eb-testdeps: nothing known so far stops the tests of {target.name} ({remarks})')
        return
    if mode() == ENFORCE and _may_be_changed_by_hooks(block):
        message = f"{errors(findings)[0].message}; but the site's hooks may yet change the tests of {target.name}"
        print_warning('eb-testdeps leaves this to the test step: %s', encodable(message), log=block.log)
        return
    record = first_record(block, target.name, target.version, mode())
    record = replace(record, easyblock=target.easyblock_name, step=target.step)
    record = replace(record, findings=tuple(findings), verdict=FAILED, finished=True)
    if mode() == ENFORCE and not record.failure_ignored:
        text = record_text(record, str(save_record(block, record, FILE_NAME)))
        say(block, text)
        publish(block, record, text)
    _stop(block, '\n'.join(headline(record)))


def _may_be_changed_by_hooks(block: Any) -> bool:
    """Whether the site has a hook that is still to run before the tests, and its file speaks of their parameters."""
    path = hooks_file(block)
    has_later_hook = any(_LATER_HOOK.fullmatch(name) for name in load_hooks(build_option('hooks')))
    return bool(path and has_later_hook and _OF_TESTS.search(read_text(path)))


def _stop(block: Any, message: str) -> None:
    if mode() == ENFORCE and not build_option('ignore_test_failure'):
        raise EasyBuildError('%s', encodable(message))
    print_warning('eb-testdeps would stop here: %s', encodable(message), log=block.log)
