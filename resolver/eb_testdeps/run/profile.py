"""What an easyblock knows about its software's tests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from eb_testdeps.run.machine import GIB


@dataclass(frozen=True)
class Export:
    """A variable for the tests of a GPU build, unless the easyconfig or the site has made its own choice."""

    name: str
    value: str
    #: Other variables that count as that choice.
    rivals: tuple[str, ...] = ()
    #: The value is a `--flag=value` to add to the variable's other flags.
    is_flag: bool = False


@dataclass(frozen=True)
class Profile:
    #: 'cuda' or 'rocm' for a GPU build.
    platform: str | None = None
    exports: tuple[Export, ...] = ()
    worker_memory: int = GIB
    worker_gpu_memory: int = 2 * GIB
    #: Ask jax whether it really computes on the GPU.
    verify_jax_backend: bool = False
    #: What `test_gpu = 'off'` sets, besides hiding the GPUs.
    cpu_only: Mapping[str, str] = field(default_factory=dict)
    #: Modules that the tests need and the build leaves out, so that they may come from the source tree.
    source_only_modules: tuple[str, ...] = ()


def gpu_platform(env: Mapping[str, str]) -> str | None:
    """From the loaded dependencies."""
    if 'EBROOTCUDA' in env or 'EBROOTCUDACORE' in env:
        return 'cuda'
    return 'rocm' if any(name.startswith('EBROOTROCM') or name == 'EBROOTHIP' for name in env) else None
