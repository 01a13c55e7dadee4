"""Start a command as stock EasyBuild does: in bash, in our session, with its output in a pipe."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

from eb_testdeps.support.processes import waiter_for


class Shell:
    """A running command, whose output a thread copies to a file."""

    def __init__(self, command: str, cwd: str, env: Mapping[str, str], output: Path) -> None:
        output.touch()
        bash = shutil.which('bash') or '/bin/bash'  # as EasyBuild finds it
        read_end, write_end = os.pipe()
        try:
            self._process = subprocess.Popen(
                [bash, '-c', command],
                stdin=subprocess.DEVNULL,
                stdout=write_end,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=env,
            )
        finally:
            os.close(write_end)
        self.pid = self._process.pid
        self._waiter = waiter_for(self._process)
        self._copier = threading.Thread(target=_copy_output, args=(read_end, output), daemon=True)
        self._copier.start()

    @property
    def status(self) -> int | None:
        """bash's exit status, negative for a signal; None while it runs."""
        return self._process.returncode

    @property
    def roots(self) -> set[int]:
        """bash's process id for `reaper`; none once bash has ended, because another process may then get that id."""
        if self.status is None:
            return {self.pid}
        return set()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for bash, and return whether it has ended."""
        self._waiter.join(seconds)
        return self._process.returncode is not None

    def wait_for_output(self, seconds: float) -> bool:
        """Wait until no process has the pipe open, not even in the background. Returns whether that is so."""
        self._copier.join(seconds)
        return not self._copier.is_alive()


def _copy_output(pipe: int, path: Path) -> None:
    with open(pipe, 'rb', buffering=0) as source:
        with contextlib.suppress(OSError), open(path, 'ab', buffering=0) as file:
            shutil.copyfileobj(source, file)
        # With a full disk we go on reading, because the tests must neither block nor get SIGPIPE.
        while source.read(1 << 16):
            pass
