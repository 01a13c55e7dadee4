"""The call of `eb` that finishes a failed build."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from easybuild.tools.config import build_option, build_path

from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.finish.edits import kept_extensions, tested_before_extensions, tests_of
from eb_testdeps.eb.finish.ingredients import Ingredients
from eb_testdeps.eb.finish.keeping import PLAN_VARIABLE, Plan, refusal
from eb_testdeps.eb.kept import KeptBuild, kept_builds
from eb_testdeps.errors import InputError
from eb_testdeps.files import is_within
from eb_testdeps.settings import ENFORCE

#: Whatever the site has set, the tests run here and now, and there is no module unless they pass.
_STRICT = ('ignore-test-failure', 'skip-test-step', 'skip', 'skip-extensions', 'module-only', 'job')


@dataclass(frozen=True)
class Call:
    """The arguments and variables for `eb`, and what to tell the user about it."""

    arguments: list[str]
    variables: Mapping[str, str]
    announcement: str


def call_to_finish(path: str, options: Sequence[str]) -> Call:
    """`options` are the user's for `eb`. Raises InputError if there is no such build, or the edits have changed it."""
    if build_option('extended_dry_run'):
        raise InputError('finish has no dry run; it checks everything before it changes anything')
    kept = _latest_build(path)
    then = Ingredients.load(kept.folder)
    arguments = [*then.options, *options, '--rebuild', *(f'--disable-{name}' for name in _STRICT)]
    hooks = build_option('hooks') or then.hooks
    variables = {'EB_TESTDEPS_MODE': ENFORCE}
    if kept.installation is None:
        announcement = f'{kept.module} is tested before any of it is installed, so all of it is built again'
        if hooks:
            arguments.append(f'--hooks={hooks}')
        return Call([*arguments, path], variables, announcement)
    plan = _plan(kept, then, Easyconfig.read(path), hooks and os.path.abspath(hooks))
    return Call(
        [*arguments, f'--hooks={Path(__file__).with_name("hooks.py")}', path],
        {**variables, PLAN_VARIABLE: json.dumps(vars(plan))},
        f'finishing {kept.module}, and keeping what was installed before the tests of {kept.package}',
    )


def _plan(kept: KeptBuild, then: Ingredients, edited: Easyconfig, hooks: str | None) -> Plan:
    if then.obstacle:
        raise InputError(f'{kept.module} cannot be finished: {then.obstacle}\n  fix: build it anew with `eb --rebuild`')
    built = Easyconfig.read(kept.easyconfig)
    try:
        places = kept_extensions(built, edited, then.extensions)
    except InputError as error:
        raise InputError(refusal(kept.module, error)) from error
    tested = {old: new for old, new in places.items() if tests_of(edited, new)}
    passed = [new for old, new in tested.items() if old < then.failed and tests_of(built, old) == tests_of(edited, new)]
    return Plan(
        kept.build_folder, hooks, list(places.values()), list(tested.values()), passed, tested_before_extensions(edited)
    )


def _latest_build(path: str) -> KeptBuild:
    module = Easyconfig.parse(path).parsed.full_mod_name
    builds = [kept for kept in kept_builds() if kept.module == module]
    if not builds:
        reason = f'no build of {module} that has failed in its tests is in {build_path()}'
        raise InputError(f"{path}: {reason}; build it with eb, or pass that build's --eb=--buildpath=FOLDER")
    kept = max(builds, key=lambda each: each.folder.stat().st_mtime)
    if is_within(os.path.realpath(path), os.path.realpath(kept.build_folder)):
        raise InputError(f'{path}: that is the copy which tells what was built; edit and name the original')
    if kept.installation and not os.path.isdir(kept.installation):
        raise InputError(f'the files of the failed build of {module} are gone ({kept.installation}); build it again')
    return kept
