"""What is special about one project's tests. An easyblock's `test_profile` gives this; docs/api.md has an example."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eb_testdeps.model.findings import Finding
from eb_testdeps.model.hints import Hint
from eb_testdeps.support.files import GIB

#: "GPU" alone is left out: thousands of jax's tests skip as "not supported on GPU".
_WANTS_GPUS = r'(?i)\b(devices|gpus)\b|(multi|\b(\d|one|single|second|another)).?(gpu|device)|device.count'


@dataclass(frozen=True)
class Export:
    """A variable for the tests, unless the easyconfig or the site has made its own choice."""

    name: str
    value: str
    #: Other variables that count as that choice.
    rivals: tuple[str, ...] = ()
    #: The value is a `--flag=value` to add to the variable's other flags.
    is_flag: bool = False


@dataclass(frozen=True)
class Probed:
    """What a new process has got when it started the backend."""

    #: 'cpu' or another word; None if no backend has started.
    platform: str | None = None
    devices: Sequence[str] = ()
    errors: Sequence[str] = ()


class Backend(abc.ABC):
    """How to learn where a project's tests compute, so that a GPU build cannot pass on the CPU unnoticed."""

    #: A Python file with a function `observe()`, which the tests' processes call after each test until it answers.
    #: It returns None, or a dictionary with `platform` ('cpu' or another word), `devices` and `errors`.
    observer: Path
    #: False for the backend of a library that the tests merely use. The record names it, and it decides nothing.
    is_own: bool = True

    def insists_on_gpu(self, profile: Profile) -> bool:
        """Whether it is an error to compute on the CPU when the job has a GPU."""
        return self.is_own

    def gpu_share(self, env: Mapping[str, str]) -> float:
        """The fraction of a GPU's memory that a process takes at its start in that environment, needed or not."""
        return 0.0

    def probe(self, python: str, env: Mapping[str, str], root: str) -> Probed | None:
        """Start the backend in a new process, for `doctor --gpu`. None if there is no way to."""
        return None

    def verify(self, python: str, env: Mapping[str, str], users_env: Mapping[str, str], root: str) -> list[Finding]:
        """Try the GPU before the tests start. An error stops them.

        `env` is the tests' environment, `users_env` the same without the profile's flags, and `root` the source.
        """
        return []

    @abc.abstractmethod
    def on_cpu(self, errors: Mapping[str, str], variables: Mapping[str, str]) -> Finding:
        """The error for tests that have computed on the CPU. `errors` are the observer's."""


@dataclass(frozen=True)
class Profile:
    """All that the test step knows of a project beyond its easyconfig."""

    #: 'cuda' or 'rocm' for a GPU build.
    platform: str | None = None
    exports: tuple[Export, ...] = ()
    #: What one worker needs, in bytes.
    worker_memory: int = GIB
    worker_gpu_memory: int = 2 * GIB
    #: Ask jax whether it really computes on the GPU. Other projects give a `backend`.
    verify_jax_backend: bool = False
    #: What `test_gpu = 'off'` sets, besides hiding the GPUs.
    cpu_only: Mapping[str, str] = field(default_factory=dict)
    #: Modules that the tests need and the build leaves out, so that they may come from the source tree.
    source_only_modules: tuple[str, ...] = ()
    hints: Sequence[Hint] = ()
    #: Regular expressions for the whole names of further variables that the record is to keep.
    recorded_variables: Sequence[str] = ()
    backend: Backend | None = None
    #: Further settings, besides `cpu_only`, by which a recipe may ask for the CPU.
    cpu_synonyms: Mapping[str, str] = field(default_factory=dict)
    #: The pytest marks of tests that need all of the job's GPUs; and a pattern for skips that may be for want of them.
    multi_gpu_marks: Sequence[str] = ()
    multi_gpu_skips: str = _WANTS_GPUS
    #: What to do if the installed version is not the easyconfig's. Without this, that is not looked at.
    version_fix: str | None = None


def gpu_platform(env: Mapping[str, str]) -> str | None:
    """'cuda' or 'rocm' if such a module is loaded, and else None."""
    if 'EBROOTCUDA' in env or 'EBROOTCUDACORE' in env:
        return 'cuda'
    if any(name.startswith('EBROOTROCM') or name == 'EBROOTHIP' for name in env):
        return 'rocm'
    return None
