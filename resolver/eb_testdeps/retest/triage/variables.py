"""Decide which environment variables the tries take over from the run, and which ones to suspect."""

from __future__ import annotations

import re
from dataclasses import replace

from eb_testdeps.inside.protocol import UNSET_VARIABLE, Variables
from eb_testdeps.model.settings import Group
from eb_testdeps.record.model import Record
from eb_testdeps.run import environment
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.first_record import RESOURCE_VARIABLE
from eb_testdeps.run.job import Job
from eb_testdeps.shell.mentions import assigned_variables

#: Without these a try would find other software, write to other places, or reach GPUs that are not the job's.
_ESSENTIAL = re.compile(
    r'\w*PATH|EB\w+|HOME|TMP(DIR)?|TEMP|PYTHON(HOME|NOUSERSITE|DONTWRITEBYTECODE)|\w+_VISIBLE_DEVICES|SLURM_\w+'
    r'|_\w*|LMOD_\w+|MODULES?\w+|LOADEDMODULES'
)


def changes_to_match_run(job: Job, run: Record) -> dict[str, str | None]:
    """The changes that give the job's tests the variables that the run has recorded. None unsets a variable."""
    if 'variables' not in run.environment:
        return {}
    pattern = '|'.join([*environment.RECORDED, *job.profile.recorded_variables])
    recorded = Variables(pattern, job.runtime.secrets)
    in_run = recorded.pick(run.variables)
    in_job = recorded.pick(_test_environment(job, group_name=''))

    # What the easyconfig sets is set anew in each try.
    set_by_easyconfig = {*set_by_command(job), *job.settings.env}
    for group in job.settings.groups:
        set_by_easyconfig.update(group.env)

    changes = {}
    for name in sorted({*in_run, *in_job} - set_by_easyconfig):
        if in_run.get(name) != in_job.get(name) and not RESOURCE_VARIABLE.fullmatch(name):
            changes[name] = in_run.get(name)
    return changes


def suspect_sets(job: Job, group_name: str) -> list[tuple[str, ...]]:
    """The sets of variables to unset, each in a try of its own.

    The first set has all inherited variables. Each variable that the easyconfig or its easyblock sets stands alone,
    since the test may need the others; and last come all of those together.
    """
    assigned = set_by_command(job)
    exported = [export.name for export in job.profile.exports]
    set_on_purpose = {*assigned, *job.settings.env, *_find_group(job, group_name).env, *exported}

    inherited = []
    deliberate = []
    for name in sorted({*_test_environment(job, group_name), *assigned}):
        if not name.isidentifier() or _is_essential(name, job):
            continue
        if name in set_on_purpose:
            deliberate.append(name)
        else:
            inherited.append(name)
    suspects = [tuple(inherited), *((name,) for name in deliberate), tuple(deliberate)]
    return [names for names in dict.fromkeys(suspects) if names]


def set_by_command(job: Job) -> set[str]:
    """The variables that `runtest` or `pretestopts` sets or unsets."""
    command = command_of(job.settings, job.root, job.runtime.env)
    names = assigned_variables(command.text)
    for call in command.calls:
        names.update(call.env)
    return names


def without(job: Job, names: tuple[str, ...]) -> Job:
    """A copy of the job in which these variables are unset for the tests of all groups."""
    if not names:
        return job
    unset = {**dict.fromkeys(names), UNSET_VARIABLE: ' '.join(names)}
    groups = tuple(replace(group, env={**group.env, **unset}) for group in job.settings.groups)
    settings = replace(job.settings, env={**job.settings.env, **unset}, groups=groups)
    return replace(job, settings=settings)


def _is_essential(name: str, job: Job) -> bool:
    """A name that ends in PATH is a search path, unless only the command sets it, as it does for the tests' data."""
    if name.endswith('_PATH') and name not in job.runtime.env:
        return False
    return _ESSENTIAL.fullmatch(name) is not None


def _find_group(job: Job, name: str) -> Group:
    for group in job.settings.composed:
        if group.name == name:
            return group
    return Group('', ())


def _test_environment(job: Job, group_name: str) -> dict[str, str]:
    if job.settings.shell_string and not group_name:
        return job.environment(None)
    return job.environment(_find_group(job, group_name))
