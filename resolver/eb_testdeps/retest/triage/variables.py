"""Which environment variables the tries take over from the run, and which they may go without."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from eb_testdeps.inside.protocol import Variables
from eb_testdeps.model.settings import Group
from eb_testdeps.record.model import Record
from eb_testdeps.run import environment
from eb_testdeps.run.as_command import command_of
from eb_testdeps.run.first_record import OF_THE_JOB
from eb_testdeps.run.job import Job
from eb_testdeps.shell.mentions import assigned_variables

#: Without these a try would find other software, write to other places, or reach GPUs that are not the job's.
_ESSENTIAL = re.compile(
    r'\w*PATH|EB\w+|HOME|TMP(DIR)?|TEMP|PYTHON(HOME|NOUSERSITE|DONTWRITEBYTECODE)|\w+_VISIBLE_DEVICES|SLURM_\w+'
    r'|_\w*|LMOD_\w+|MODULES?\w+|LOADEDMODULES'
)


def as_in_run(job: Job, run: Record) -> dict[str, str | None]:
    """The changes that give the job's tests the variables that the run has recorded; None removes one."""
    if 'variables' not in run.environment:
        return {}
    recorded = Variables(
        '|'.join([*environment.RECORDED, *job.software.profile.recorded_variables]), job.runtime.secrets
    )
    then, now = recorded.pick(run.variables), recorded.pick(_environment(job, ''))
    anew = assigned_variables(command_of(job.settings, job.root, job.runtime.env).text) | set(job.settings.env)
    anew.update(name for group in job.settings.groups for name in group.env)
    names = sorted({*then, *now} - anew)
    return {
        name: then.get(name) for name in names if then.get(name) != now.get(name) and not OF_THE_JOB.fullmatch(name)
    }


def suspects(job: Job, group: str) -> list[tuple[str, ...]]:
    """Sets of variables to go without: all that the easyconfig does not set; and each that it or its easyblock does."""
    assigned = assigned_variables(job.settings.shell_string or job.settings.pretestopts)
    present = {*_environment(job, group), *assigned}
    names = sorted(name for name in present if name.isidentifier() and not _ESSENTIAL.fullmatch(name))
    own = {
        *assigned,
        *job.settings.env,
        *_group(job, group).env,
        *(export.name for export in job.software.profile.exports),
    }
    others = tuple(name for name in names if name not in own)
    return [each for each in [others, *((name,) for name in names if name in own)] if each]


def without(job: Job, names: tuple[str, ...]) -> Job:
    """The job whose tests lack these variables."""

    def lacking(env: Mapping[str, str | None]) -> dict[str, str | None]:
        return {**env, **dict.fromkeys(names)}

    groups = tuple(replace(group, env=lacking(group.env)) for group in job.settings.groups)
    return replace(job, settings=replace(job.settings, env=lacking(job.settings.env), groups=groups))


def _group(job: Job, name: str) -> Group:
    return next((group for group in job.settings.composed if group.name == name), Group('', ()))


def _environment(job: Job, group: str) -> dict[str, str]:
    return job.environment(None if job.settings.shell_string and not group else _group(job, group))
