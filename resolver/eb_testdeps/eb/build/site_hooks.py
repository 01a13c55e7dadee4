"""EasyBuild's `run_shell_cmd` hooks: call the site's around our test commands, and ours around an easyblock's."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from easybuild.tools.config import build_option
from easybuild.tools.hooks import RUN_SHELL_CMD, find_hook, load_hooks, run_hook
from easybuild.tools.run import RunShellCmdResult

from eb_testdeps.run.job import HookError
from eb_testdeps.support.files import read_text
from eb_testdeps.support.replacing import replaced_items

#: The hooks that may run between the prepare step and the tests of the software or of an extension.
_LATER_HOOK = re.compile(r'(pre|post)_(configure|build|test|install|extensions|single_extension|run_shell_cmd)_hook')


class SiteShellHooks:
    """Calls the site's hooks for a command that we start, as `run_shell_cmd` would.

    An exception in a hook becomes the cause of a HookError, so that it is not taken for a fault of ours.
    """

    def __init__(self) -> None:
        self._hooks = load_hooks(build_option('hooks'))
        self._work_dir = os.getcwd()
        #: The keyword arguments that `run_shell_cmd` passes to both hooks.
        self._hook_kwargs = {'interactive': False, 'work_dir': self._work_dir, 'fail_on_error': True, 'hidden': False}

    def run_pre_hook(self, command: str) -> str:
        """Call the site's `pre_run_shell_cmd_hook`, and return the command, which that may have changed."""
        changed_command = self._run_hook(command, self._hook_kwargs, pre_step_hook=True)
        return str(changed_command or command)

    def run_post_hook(self, command: str, status: int | None, output: str) -> None:
        """Call the site's `post_run_shell_cmd_hook`."""
        if not find_hook(RUN_SHELL_CMD, self._hooks, post_step_hook=True):
            return
        kwargs = {
            **self._hook_kwargs,
            'exit_code': status,
            'output': output,
            'stderr': None,
            'shell_cmd_result': self._make_result(command, status, output),
        }
        self._run_hook(command, kwargs, post_step_hook=True)

    def _make_result(self, command: str, status: int | None, output: str) -> Any:
        """Make what `run_shell_cmd` returns, with the script and the output file that it leaves for each command."""
        folder = Path(tempfile.mkdtemp(prefix='test-command-'))
        script = f'#!/usr/bin/env bash\ncd {shlex.quote(self._work_dir)} || exit\n{command}\n'
        script_file = folder / 'cmd.sh'
        script_file.write_bytes(os.fsencode(script))
        output_file = folder / 'out.txt'
        output_file.write_text(output, encoding='utf-8', errors='replace')
        known_fields = {
            'cmd': command,
            'exit_code': status,
            'output': output,
            'work_dir': self._work_dir,
            'cmd_sh': str(script_file),
            'out_file': str(output_file),
        }
        # Whatever other fields this release of EasyBuild has are None.
        values = [known_fields.get(name) for name in RunShellCmdResult._fields]
        return RunShellCmdResult(*values)

    def _run_hook(self, command: str, kwargs: dict[str, Any], **pre_or_post: bool) -> Any:
        try:
            return run_hook(RUN_SHELL_CMD, self._hooks, args=[command], kwargs=kwargs, **pre_or_post)
        except Exception as error:
            raise HookError from error


class ShellCommand(NamedTuple):
    """A command that EasyBuild is about to run."""

    text: str
    folder: str
    #: Whether the easyblock goes on if the command fails. EasyBuild 5.0 does not tell, so there this is False.
    may_fail: bool


@contextlib.contextmanager
def watch_shell_commands(before: Callable[[ShellCommand], None], after: Callable[[int, str], None]) -> Iterator[None]:
    """Call `before` and `after` around each command that EasyBuild runs in this block.

    `after` gets the command's exit status and its output. The site's hooks still run, outside of ours.
    """
    # `load_hooks` returns its cached dictionary, in which `run_shell_cmd` looks for the hooks too.
    active_hooks = load_hooks(build_option('hooks'))
    site_hooks = dict(active_hooks)

    def pre_hook(command: str | list[str], **kwargs: Any) -> str | list[str]:
        command = run_hook(RUN_SHELL_CMD, site_hooks, pre_step_hook=True, args=[command], kwargs=kwargs) or command
        folder = str(kwargs.get('work_dir') or os.getcwd())
        text = command if isinstance(command, str) else shlex.join(map(str, command))
        before(ShellCommand(text, folder, may_fail=not kwargs.get('fail_on_error', True)))
        return command

    def post_hook(command: str | list[str], **kwargs: Any) -> None:
        stderr = kwargs.get('stderr') or ''
        after(kwargs['exit_code'], kwargs['output'] + stderr)
        run_hook(RUN_SHELL_CMD, site_hooks, post_step_hook=True, args=[command], kwargs=kwargs)

    our_hooks = {f'pre_{RUN_SHELL_CMD}_hook': pre_hook, f'post_{RUN_SHELL_CMD}_hook': post_hook}
    with replaced_items(active_hooks, {**site_hooks, **our_hooks}):
        yield


def site_hooks_file(master: Any) -> str | None:
    """The absolute path of the site's hooks file; None if it has none."""
    path = build_option('hooks')
    if not path:
        return None
    return str(os.path.join(master.orig_workdir, path))


def later_hooks_mention(master: Any, pattern: str) -> bool:
    """Whether the site has a hook that runs after the prepare step, in a file that has a match for a pattern."""
    path = site_hooks_file(master)
    if not path:
        return False
    hooks = load_hooks(build_option('hooks'))
    if not any(_LATER_HOOK.fullmatch(name) for name in hooks):
        return False
    return re.search(pattern, read_text(path)) is not None
