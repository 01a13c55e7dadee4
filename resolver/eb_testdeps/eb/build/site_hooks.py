"""EasyBuild's `run_shell_cmd` hooks: a site's around our test commands, and ours around an easyblock's."""

from __future__ import annotations

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from eb_testdeps.support.replacing import replaced_attribute, replaced_items

from easybuild.tools.config import build_option
from easybuild.tools.hooks import RUN_SHELL_CMD, find_hook, load_hooks, run_hook
from easybuild.tools.run import RunShellCmdResult

from eb_testdeps.run.job import HookError


class ShellHooks:
    """An exception in a hook ends the build, as it would without us."""

    def __init__(self) -> None:
        self._hooks = load_hooks(build_option('hooks'))
        self._keywords = {'interactive': False, 'work_dir': os.getcwd(), 'fail_on_error': True, 'hidden': False}

    def before(self, command: str) -> str:
        """The command, as the hook has changed it."""
        return str(self._run(command, self._keywords, pre_step_hook=True) or command)

    def after(self, command: str, status: int | None, output: str) -> None:
        """Tell the hook how the command has ended."""
        if not find_hook(RUN_SHELL_CMD, self._hooks, post_step_hook=True):
            return
        outcome = {'exit_code': status, 'output': output, 'stderr': None}
        known = {**outcome, 'cmd': command, 'work_dir': self._keywords['work_dir'], **self._files(command, output)}
        result = RunShellCmdResult(*map(known.get, RunShellCmdResult._fields))
        self._run(command, {**self._keywords, **outcome, 'shell_cmd_result': result}, post_step_hook=True)

    def _files(self, command: str, output: str) -> dict[str, str]:
        """EasyBuild keeps each command's output, and a script for it, in its temporary folder."""
        folder = Path(tempfile.mkdtemp(prefix='test-command-'))
        script = f'#!/usr/bin/env bash\ncd {shlex.quote(str(self._keywords["work_dir"]))} || exit\n{command}\n'
        (folder / 'cmd.sh').write_bytes(os.fsencode(script))
        (folder / 'out.txt').write_text(output, 'utf-8', 'replace')
        return {'cmd_sh': str(folder / 'cmd.sh'), 'out_file': str(folder / 'out.txt')}

    def _run(self, command: str, keywords: dict[str, Any], **when: bool) -> Any:
        try:
            return run_hook(RUN_SHELL_CMD, self._hooks, args=[command], kwargs=keywords, **when)
        except Exception as error:
            raise HookError from error


class ShellCommand(NamedTuple):
    """A command that EasyBuild is about to run."""

    text: str
    folder: str
    #: The easyblock goes on if it fails. EasyBuild 5.0 does not tell.
    may_fail: bool


@contextlib.contextmanager
def around_commands(before: Callable[[ShellCommand], None], after: Callable[[int, str], None]) -> Iterator[None]:
    """For a time, be told of each command that EasyBuild runs. The site's hooks still run, outside of ours.

    `after` gets the command's exit status and its output.
    """
    hooks = load_hooks(build_option('hooks'))
    site = dict(hooks)

    def pre_hook(command: str | list[str], **keywords: Any) -> str | list[str]:
        command = run_hook(RUN_SHELL_CMD, site, pre_step_hook=True, args=[command], kwargs=keywords) or command
        folder = str(keywords.get('work_dir') or os.getcwd())
        text = command if isinstance(command, str) else shlex.join(map(str, command))
        before(ShellCommand(text, folder, may_fail=not keywords.get('fail_on_error', True)))
        return command

    def post_hook(command: str | list[str], **keywords: Any) -> None:
        after(keywords['exit_code'], keywords['output'] + (keywords.get('stderr') or ''))
        run_hook(RUN_SHELL_CMD, site, post_step_hook=True, args=[command], kwargs=keywords)

    ours = {f'pre_{RUN_SHELL_CMD}_hook': pre_hook, f'post_{RUN_SHELL_CMD}_hook': post_hook}
    with replaced_items(hooks, {**site, **ours}):
        yield


def hooks_file(owner: Any) -> str | None:
    """The path of the site's hooks file, from any folder. `owner` is the whole build's easyblock."""
    path = build_option('hooks')
    if not path:
        return None
    return str(os.path.join(owner.orig_workdir, path))
