"""Check a build's requirements after the prepare step, when the dependencies are loaded and nothing is built yet."""

from __future__ import annotations

import functools
import os
import tempfile
from dataclasses import replace
from typing import Any

from easybuild.tools.build_log import EasyBuildError, print_warning
from easybuild.tools.config import build_option

from eb_testdeps.check.checks import CheckResult, check_before_build
from eb_testdeps.check.fixes import CatalogueWithoutIndex
from eb_testdeps.check.needs.archive import may_provide_module
from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.check.supply.model import Package
from eb_testdeps.eb.build.base_step import current_mode
from eb_testdeps.eb.build.console import encodable, say
from eb_testdeps.eb.build.installation_check import check_installation
from eb_testdeps.eb.build.jobs import profile_for
from eb_testdeps.eb.build.records import announce_record, first_record, save_record
from eb_testdeps.eb.build.site_hooks import later_hooks_mention
from eb_testdeps.eb.build.test_reports import report_problem
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import is_wheel, prepare_source
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.findings import Finding, errors
from eb_testdeps.model.settings import ENFORCE, OFF
from eb_testdeps.record.model import FAILED, FILE_NAME
from eb_testdeps.report.text import headline, record_text
from eb_testdeps.run.machine.hardware import plan_hardware
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import count

_OPTIONS_THAT_SKIP_TESTS = ('skip_test_step', 'extended_dry_run', 'module_only', 'sanity_check_only', 'skip')
_STEPS_BEFORE_TESTS = ('prepare', 'configure', 'build')
#: The parameters and variables through which a site's hook would change the tests.
_TEST_SETTINGS = r'testopts|runtest|test_(paths|env|groups)|skipsteps|PYTHONPATH|PYTEST_ADDOPTS'

#: The log file and iteration of each build that has been checked. Both the easyblock and the hooks may ask for the
#: check, and so may a bundle's components, which share its log.
_checked_builds: set[tuple[str, int]] = set()


def check_early(master: Any) -> None:
    """Check what this build and its tests will need, once, and stop the build if it is sure to lack something."""
    if current_mode() == OFF:
        return
    build = (master.logfile, getattr(master, 'iter_idx', 0))
    if getattr(master, 'is_extension', False) or build in _checked_builds:
        return
    _checked_builds.add(build)

    try:
        easyconfig = Easyconfig.of_build(master.cfg)
        targets = _targets_to_check(master, easyconfig)
    except InputError as error:
        report_problem(master, str(error))
        _stop_or_warn(master, str(error))
        return
    except Exception as error:  # a fault of ours must not stop a build
        say(master, f'eb-testdeps cannot read this easyconfig, so it checks nothing before the build: {error!r}')
        return

    check_installation(master, easyconfig)
    for target in targets:
        try:
            findings = _check_target(master, easyconfig, target)
        except Exception as error:  # the check never stops tests that could have run, not even by a fault of its own
            say(master, f'eb-testdeps cannot check the tests of {target.name} yet, so the test step decides: {error}')
        else:
            _report(master, target, findings)


def _targets_to_check(master: Any, easyconfig: Easyconfig) -> list[Target]:
    if not _reaches_test_step(master):
        return []
    if easyconfig.uses_our_easyblocks:
        easyconfig.refuse_misplaced_parameters()
    return [target for target in easyconfig.targets if _can_check(master, target)]


def _reaches_test_step(master: Any) -> bool:
    if any(build_option(name) for name in _OPTIONS_THAT_SKIP_TESTS):
        return False
    return master.cfg['stop'] not in _STEPS_BEFORE_TESTS


def _can_check(master: Any, target: Target) -> bool:
    """Whether this build will run the target's tests, with a command that we can read."""
    if target.has_own_tests or target.is_skipped:
        return False
    is_extension = target.index is not None
    if is_extension and (not master.exts or build_option('skip_extensions')):
        return False
    # Stock EasyBuild runs `runtest` only if it is a string, so there any other value is not ours to find fault with.
    if not target.is_ours and not isinstance(target.options.get('runtest'), str):
        return False
    return target.settings().has_tests


def _check_target(master: Any, easyconfig: Easyconfig, target: Target) -> list[Finding]:
    settings = target.settings()
    env = dict(os.environ)
    if settings.gpu == 'require':
        profile = profile_for(target.easyblock, easyconfig, target.promised, env)
        hardware = plan_hardware(settings, profile, target.suite(None).command, env)
        hardware_errors = errors(hardware.findings)
        if hardware_errors:
            return hardware_errors

    if target.index is None:  # EasyBuild has unpacked the source of the software itself
        start_dir = master.cfg['start_dir'] or None
        return _check_suite(master, easyconfig, target, target.suite(start_dir, env=env))
    source = master.exts[target.index].get('src')
    if not source or is_wheel(source):
        return _check_suite(master, easyconfig, target, target.suite(None, env=env))
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        unpacked = prepare_source(target, source, easyconfig.finder, scratch)
        return _check_suite(master, easyconfig, target, target.suite(unpacked.root, unpacked.edits, env))


def _check_suite(master: Any, easyconfig: Easyconfig, target: Target, suite: Suite) -> list[Finding]:
    """Check a suite against the loaded modules, and the packages that this build will have installed by then."""
    dependencies = []
    for name, version in easyconfig.dependency_versions.items():
        dependencies.append(Package(name, version, owner='the easyconfig'))
    check = functools.partial(
        check_before_build,
        suite,
        python=getattr(master, 'python_cmd', None) or 'python',
        waivers=target.settings().waivers,
        listed=dependencies,
    )
    # A component of any kind may bring Python bindings under its own name.
    components = [Package(cfg['name'], None) for cfg, _ in getattr(master, 'comp_instances', ())]
    promised = [*components, *target.promised, Package(target.name, None)]
    result = check(catalogue=CatalogueWithoutIndex(), promised=promised)
    if errors(result.findings):
        promised += _find_in_earlier_sources(master, target, result)
        result = check(catalogue=easyconfig.catalogue(os.environ.get('EBVERSIONPYTHON')), promised=promised)
    return list(result.findings)


def _find_in_earlier_sources(master: Any, target: Target, result: CheckResult) -> list[Package]:
    """Look for the imports that seem to be missing in the archives that are installed before this extension.

    An easyconfig states at most one import name for an archive, which may well hold more.
    """
    if target.index is None or result.supply is None:
        return []
    archives = {source['path'] for source in master.src}
    for ext in master.exts[: target.index]:
        if 'src' in ext:
            archives.add(ext['src'])
    archives.discard(master.exts[target.index].get('src'))

    packages = []
    for need in result.needs.imports:
        is_missing = need.required and not result.supply.can_import(need.name)
        if is_missing and any(may_provide_module(archive, need.name) for archive in archives):
            packages.append(Package(need.name, None, (need.name,)))
    return packages


def _report(master: Any, target: Target, findings: list[Finding]) -> None:
    """Tell the user what the check has found, and stop the build if that includes an error."""
    error_findings = errors(findings)
    if not error_findings:
        remarks = count(len(findings), 'warning or note', 'warnings or notes')
        master.log.info('eb-testdeps: nothing known so far stops the tests of %s (%s)', target.name, remarks)
        return

    mode = current_mode()
    if mode == ENFORCE and later_hooks_mention(master, _TEST_SETTINGS):
        message = f"{error_findings[0].message}; but the site's hooks may yet change the tests of {target.name}"
        print_warning('eb-testdeps leaves this to the test step: %s', encodable(message), log=master.log)
        return

    record = first_record(
        master,
        name=target.name,
        version=target.version,
        mode=mode,
        easyblock_name=target.easyblock_name,
        step=target.step,
    )
    record = replace(record, findings=tuple(findings), verdict=FAILED, finished=True)
    if mode == ENFORCE and not record.failure_ignored:
        path = save_record(master, record, FILE_NAME)
        announce_record(master, record, encodable(record_text(record, str(path))))
    _stop_or_warn(master, '\n'.join(headline(record)))


def _stop_or_warn(master: Any, message: str) -> None:
    if current_mode() == ENFORCE and not build_option('ignore_test_failure'):
        raise EasyBuildError('%s', encodable(message))
    print_warning('eb-testdeps would stop here: %s', encodable(message), log=master.log)
