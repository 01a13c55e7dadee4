"""Audit a tree of easyconfigs, or the installed modules: which are tested, which only seem to be, and what to change.

examples:
  eb-testdeps audit easybuild/easyconfigs --name 'jax*'
  eb-testdeps audit . --since origin/main --baseline audit.json --fail-on warning
  eb-testdeps audit --installed --format markdown
"""

from __future__ import annotations

import argparse
import fnmatch
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from eb_testdeps.audit import modules, summary
from eb_testdeps.audit.baseline import Baseline, write_baseline
from eb_testdeps.cli import common
from eb_testdeps.eb import audit, config, installed, recipes
from eb_testdeps.errors import InputError
from eb_testdeps.findings import SEVERITIES, Finding, bad_input, ranked
from eb_testdeps.parallel import in_parallel
from eb_testdeps.processes import run_briefly
from eb_testdeps.progress import Counting
from eb_testdeps.report.markup import COMMENT_LIMIT
from eb_testdeps.supply import site
from eb_testdeps.supply.index import easyconfigs_below
from eb_testdeps.words import count

_STATES = {
    'pytest': 'tested with pytest',
    'another command': 'with another command',
    'its easyblock': 'by their easyblock',
    'only seemingly': 'only seem to be tested',
    'untested': 'Python but untested',
}


@dataclass(frozen=True)
class _Result:
    #: How each easyconfig or module is tested.
    tested: dict[str, str]
    findings: list[Finding]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'paths', metavar='PATH', nargs='*', help='easyconfigs, or folders of them (default: the robot path)'
    )
    parser.add_argument(
        '--installed', action='store_true', help="audit the site's modules, each loaded in a clean process"
    )
    parser.add_argument('--fetch', action='store_true', help='download the missing sources first, with eb --fetch')
    parser.add_argument(
        '--load-timeout', metavar='SECONDS', type=float, default=site.LOAD_TIMEOUT, help='for one module'
    )
    common.add_format(parser)
    parser.add_argument('--all', action='store_true', help='list every cause and every place in the text')
    filters = parser.add_argument_group('filters')
    filters.add_argument('--name', metavar='GLOB', action='append', help='of the software')
    filters.add_argument('--toolchain', metavar='GLOB', action='append', help='such as foss, foss/2025a or */2025a')
    filters.add_argument('--severity', choices=SEVERITIES, default=SEVERITIES[-1], help='the least that is shown')
    filters.add_argument('--since', metavar='REVISION', help='only easyconfigs that git shows as changed since then')
    ci = parser.add_argument_group("for a site's CI")
    ci.add_argument('--baseline', metavar='FILE', type=Path, help='leave out the findings that this file holds')
    ci.add_argument('--write-baseline', metavar='FILE', type=Path, help='accept the present findings, and exit with 0')
    ci.add_argument('--fail-on', choices=SEVERITIES, default=SEVERITIES[0], help='the least that makes it exit with 1')
    common.add_easybuild_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.installed and (options.paths or options.since or options.fetch):
        raise InputError('--installed takes no PATH, --since or --fetch')
    baseline = Baseline.load(options.baseline) if options.baseline else Baseline()
    env = dict(os.environ)
    has_tool = config.configure(
        common.easybuild_options(options), modules=options.installed, reading_only=not options.installed
    )
    if options.installed and not has_tool:
        raise InputError('EasyBuild cannot use its module tool; `eb-testdeps doctor` says more')
    result = _audit_modules(options, env) if options.installed else _audit_easyconfigs(options, env)
    if not result.tested and (options.name or options.toolchain) and not options.since:
        raise InputError('nothing matches --name and --toolchain')
    findings = ranked(result.findings)
    if options.write_baseline:
        write_baseline(options.write_baseline, findings)
    new = baseline.new_among(findings)
    shown = [finding for finding in new if SEVERITIES.index(finding.severity) <= SEVERITIES.index(options.severity)]
    _print(result, shown, len(findings) - len(new), options)
    failing = any(SEVERITIES.index(finding.severity) <= SEVERITIES.index(options.fail_on) for finding in new)
    return int(failing and not options.write_baseline)


def _print(result: _Result, findings: list[Finding], accepted: int, options: argparse.Namespace) -> None:
    unit, order = ('module', modules.TESTED) if options.installed else ('easyconfig', audit.STATES)
    counted = Counter(result.tested.values())
    states = ', '.join(f'{counted[state]:,} {_STATES.get(state, state)}' for state in order if counted[state])
    head = f'{count(len(result.tested), unit)}{": " * bool(states)}{states}'
    foot = common.tally(findings) + (f'; {accepted:,} more in the baseline' if accepted else '')
    if options.format == 'json':
        tested = {name: state for name, state in result.tested.items() if state != 'not Python'}
        common.print_json(findings=[finding.to_json() for finding in findings], counts=counted, tested=tested)
    elif options.format == 'markdown':
        print(f'**{head}**\n\n{foot}\n\n{summary.summary_markdown(findings, unit, COMMENT_LIMIT - 500)}')
    else:
        known = sorted(
            f'  {name}: {state}' for name, state in result.tested.items() if options.installed and state != 'unknown'
        )
        print(
            '\n'.join(
                [head, *(known if options.all else ()), *summary.summary_lines(findings, unit, options.all), '', foot]
            )
        )


def _wanted(options: argparse.Namespace, name: str, toolchain: str) -> bool:
    def matches(patterns: Sequence[str] | None, *texts: str) -> bool:
        return not patterns or any(
            fnmatch.fnmatch(text.lower(), pattern.lower()) for pattern in patterns for text in texts
        )

    return matches(options.name, name) and matches(
        options.toolchain, toolchain, toolchain.replace('/', '-'), toolchain.partition('/')[0]
    )


def _changed_since(revision: str, path: str) -> set[str]:
    folder = os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path) or '.')
    names: set[str] = set()
    for arguments in (
        ['diff', '--name-only', '--relative', '-z', '--end-of-options', revision, '--'],
        ['ls-files', '--others', '--exclude-standard', '-z'],
    ):
        finished = run_briefly(['git', '-C', folder, *arguments], os.environ, 300)
        if finished.status != 0:
            raise InputError(
                f'{path}: git cannot compare it with {revision}: {next(iter(finished.errors.splitlines()), "")}'
            )
        names.update(os.path.join(folder, name) for name in finished.output.split('\0') if name)
    return names


def _audit_easyconfigs(options: argparse.Namespace, env: dict[str, str]) -> _Result:
    paths = options.paths or recipes.robot_path()
    files: list[str] = []
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f'{path}: no such file or folder')
        below = easyconfigs_below(os.path.abspath(path)) if os.path.isdir(path) else [os.path.abspath(path)]
        files += filter(_changed_since(options.since, path).__contains__, below) if options.since else below
    if not files and not options.since:
        raise InputError(f'{", ".join(paths) or "the robot path"}: there is no easyconfig')
    with Counting(sys.stderr, 'reading easyconfigs') as progress:
        audits = in_parallel(audit.look_at, list(dict.fromkeys(files)), progress)
    audits = [a for a in audits if _wanted(options, a.name, a.toolchain)]
    for lacking in (a for a in audits if a.lacks_source and options.fetch):
        subprocess.run(
            ['eb', '--fetch', *common.easybuild_options(options), lacking.path], env=env, stdout=sys.stderr, check=False
        )
    with Counting(sys.stderr, 'checking the tested ones') as progress:
        audits = audit.check_tested(audits, [os.path.abspath(path) for path in paths if os.path.isdir(path)], progress)
    return _Result({a.label: a.state for a in audits}, [f for a in audits for f in a.findings])


def _audit_modules(options: argparse.Namespace, env: dict[str, str]) -> _Result:
    tool, folders = installed.module_tool(), installed.module_folders(env)
    clean = modules.clean_environment({**env, 'MODULEPATH': env.get('MODULEPATH', '')})
    jobs: dict[str, tuple[site.SiteModule, Callable[[], list[Finding]], list[Finding]]] = {}
    for module in site.site_modules(folders):
        recipe, problems = None, []
        try:
            recipe = recipes.read_recipe(module.easyconfig) if module.easyconfig else None
        except InputError as error:
            problems.append(bad_input(str(error)))
        name = recipe.name if recipe else module.chain[-1].partition('/')[0]
        if _wanted(options, name, '/'.join(recipe.toolchain) if recipe else ''):
            work = partial(
                modules.audit_module, module, recipe.packages if recipe else [], tool, clean, options.load_timeout
            )
            jobs.setdefault(module.name, (module, work, problems))
    result = _Result({}, [])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, Counting(sys.stderr, 'loading modules') as progress:
        for (module, _, problems), found in zip(jobs.values(), pool.map(lambda job: job[1](), jobs.values())):
            result.tested[module.name], of_records = modules.how_tested(module)
            result.findings.extend(
                replace(finding, easyconfig=module.name) for finding in (*found, *problems, *of_records)
            )
            progress(len(result.tested), len(jobs))
    return result
