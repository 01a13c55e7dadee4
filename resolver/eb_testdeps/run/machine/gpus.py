"""The GPUs that belong to this job."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.support.files import GIB
from eb_testdeps.support.processes import run_briefly

NVIDIA, AMD = 'CUDA_VISIBLE_DEVICES', 'ROCR_VISIBLE_DEVICES'
#: HIP picks among what AMD's variable leaves, by this one; or without it, by NVIDIA's.
HIP = 'HIP_VISIBLE_DEVICES'
#: Slurm sets these for the processes that it starts. After ssh into an allocation, there is only the job's id.
_OF_SLURMS_PROCESSES = ('SLURM_JOB_NODELIST', 'SLURM_CPUS_ON_NODE', 'SLURM_JOB_GPUS', 'SLURM_STEP_GPUS')
TOOL_TIMEOUT = 20


@dataclass(frozen=True)
class Gpu:
    """One GPU, or one MIG instance."""

    #: What selects it in the vendor's variable.
    token: str
    name: str = 'unknown GPU'
    memory: int | None = None
    index: str | None = None
    uuid: str | None = None
    #: Its compute mode lets only one process use it at a time.
    is_exclusive: bool = False

    @property
    def is_instance(self) -> bool:
        """Whether it is a MIG instance, of which a process can use only one."""
        return (self.uuid or self.token).startswith('MIG-')

    def is_named_by(self, token: str) -> bool:
        """Whether an entry of the vendor's variable selects it. A UUID may be cut short."""
        return token in (self.token, self.index) or len(token) > 4 and (self.uuid or '').startswith(token)


@dataclass(frozen=True)
class Gpus:
    """The job's GPUs, and how sure we are of them."""

    devices: tuple[Gpu, ...] = ()
    variable: str = NVIDIA
    #: False if only the variable says that they exist.
    confirmed: bool = True
    #: Why there are none, or why they are not confirmed.
    reason: str = ''
    #: The node has GPUs that are not the job's, and nothing hides them yet.
    exposed: bool = False
    #: The node does not have the vendor's tool, and so most likely none of its GPUs.
    tool_missing: bool = False

    @property
    def can_be_used_together(self) -> bool:
        """Whether one process can have several of them."""
        return len(self.devices) > 1 and not any(gpu.is_instance for gpu in self.devices)

    @property
    def variables(self) -> tuple[str, ...]:
        """All the variables that can hide them."""
        return (AMD, HIP, NVIDIA) if self.variable == AMD else (NVIDIA,)


class _NoAnswer(Exception):
    """A vendor's tool has not said which GPUs there are."""


class _NoTool(_NoAnswer):
    """It is not even installed."""


def find_gpus(env: Mapping[str, str], variables: Sequence[str] = (NVIDIA, AMD)) -> Gpus:
    """The job's GPUs, of the vendors that have these variables.

    Slurm sets both vendors' variables unless it is told otherwise, so the tools decide whose GPUs these are.
    """
    results = [_of_vendor(variable, env) for variable in variables]
    best = max(results, key=lambda gpus: (bool(gpus.devices) and gpus.confirmed, bool(gpus.devices), gpus.exposed))
    if best.devices or best.exposed:
        return best
    reason = '; '.join(gpus.reason for gpus in results)
    return replace(best, reason=reason, tool_missing=any(gpus.tool_missing for gpus in results))


def _of_vendor(variable: str, env: Mapping[str, str]) -> Gpus:
    listed = env.get(variable)
    tokens = None if listed is None else valid_tokens(listed)
    if tokens == []:
        return Gpus((), variable, reason=f'{variable} is {listed!r}')
    try:
        node = _nvidia(env) if variable == NVIDIA else _amd(env)
    except _NoAnswer as error:
        named = tuple(map(Gpu, tokens or ()))
        return Gpus(named, variable, confirmed=False, reason=str(error), tool_missing=isinstance(error, _NoTool))
    if not node:
        return Gpus((), variable, reason=f'{"nvidia-smi" if variable == NVIDIA else "rocminfo"} lists no GPU')
    if tokens is None:
        return _without_variable(node, variable, env)
    own = []
    for token in tokens:
        gpu = next((gpu for gpu in node if gpu.is_named_by(token)), None)
        if gpu is None and not token.startswith('MIG-GPU-'):  # the form that drivers before R470 use is not listed
            break
        own.append(replace(gpu, token=token) if gpu else Gpu(token))
    if own and variable == AMD and (picker := _hips_variable(env)):
        return _picked(own, picker, env)
    return Gpus(tuple(own), variable, reason='' if own else f'{variable}={listed} names no GPU of this node')


def driver_version() -> str | None:
    """The version of NVIDIA's or AMD's kernel module, or None."""
    for module in ('nvidia', 'amdgpu'):
        with contextlib.suppress(OSError):
            return f'{module} {Path("/sys/module", module, "version").read_text().strip()}'
    return None


def valid_tokens(listed: str) -> list[str]:
    """The entries of a vendor's variable that count.

    The drivers stop reading at the first entry that is not valid, such as -1 or Slurm's NoDevFiles.
    """
    tokens = []
    for token in (part.strip() for part in listed.split(',')):
        if not re.fullmatch(r'[0-9]+|(GPU|MIG)-\S+', token):
            break
        tokens.append(token)
    return list(dict.fromkeys(tokens))


def _hips_variable(env: Mapping[str, str]) -> str | None:
    """The variable by which HIP picks, if any. Where Slurm has given both vendors one list, that is one choice."""
    if HIP in env:
        return HIP
    return NVIDIA if NVIDIA in env and env[NVIDIA] != env.get(AMD) else None


def _picked(gpus: list[Gpu], picker: str, env: Mapping[str, str]) -> Gpus:
    """The AMD GPUs that HIP picks by that variable."""
    indices = (int(token) for token in valid_tokens(env[picker]) if token.isdigit())
    picked = tuple(gpus[index] for index in indices if index < len(gpus))
    return Gpus(picked, AMD, reason='' if picked else f'{picker} names no GPU')


def _without_variable(node: list[Gpu], variable: str, env: Mapping[str, str]) -> Gpus:
    """The job's share of the node's GPUs, where the vendor's variable does not say."""
    if variable == AMD and (picker := _hips_variable(env)):
        return _picked(node, picker, env)
    if 'SLURM_JOB_ID' not in env or not any(name in env for name in _OF_SLURMS_PROCESSES):
        return Gpus(tuple(node), variable)
    granted = valid_tokens(env.get('SLURM_STEP_GPUS') or env.get('SLURM_JOB_GPUS', ''))
    # Where a cgroup hides the other GPUs, the tool numbers the job's from 0, and Slurm's numbers do not apply.
    if len(node) == len(granted) or env.get('SLURM_GPUS_ON_NODE') == str(len(node)):
        return Gpus(tuple(node), variable)
    own = tuple(gpu for gpu in node if gpu.index in granted)
    reason = f'Slurm gave this job no GPU (set {variable} to use one all the same)'
    return Gpus(own, variable, reason='' if own else reason, exposed=True)


def _ask(argv: list[str], env: Mapping[str, str]) -> str:
    path = shutil.which(argv[0], path=env.get('PATH', '') + (':/opt/rocm/bin' if argv[0] == 'rocminfo' else ''))
    if path is None:
        raise _NoTool(f'{argv[0]} is not installed')
    finished = run_briefly([path, *argv[1:]], env, TOOL_TIMEOUT)
    if finished.status != 0:
        raise _NoAnswer(f'{argv[0]} failed: {finished.failure(TOOL_TIMEOUT)}')
    return finished.output


def _nvidia(env: Mapping[str, str]) -> list[Gpu]:
    """UUIDs, because CUDA may number the GPUs otherwise than nvidia-smi. One in MIG mode counts as its instances."""
    listing = _ask(['nvidia-smi', '-L'], env)
    try:
        table = _ask(['nvidia-smi', '--query-gpu=uuid,memory.total,compute_mode', '--format=csv,noheader,nounits'], env)
    except _NoAnswer:
        table = ''
    sizes = {uuid: int(mib) << 20 for uuid, mib in re.findall(r'(GPU-[^\s,]+),\s*(\d+)', table)}
    exclusive = set(re.findall(r'(GPU-[^\s,]+),.*Exclusive', table))
    gpus = []
    for block in re.split(r'^(?=GPU \d+:)', listing, flags=re.M):
        if whole := re.match(r'GPU (\d+): (.*) \(UUID: ([^)]+)\)', block):
            index, name, uuid = whole.groups()
            parts = re.findall(r'MIG (\S*?(\d+)gb\S*)\s+Device\s+\d+: \(UUID: ([^)]+)\)', block)
            instances = [Gpu(mig, f'{name} MIG {kind}', int(size) * GIB, index, mig) for kind, size, mig in parts]
            gpus += instances or [Gpu(uuid, name, sizes.get(uuid), index, uuid, is_exclusive=uuid in exclusive)]
    return gpus


def _amd(env: Mapping[str, str]) -> list[Gpu]:
    """rocminfo, unlike rocm-smi, lists the GPUs in the order that ROCR_VISIBLE_DEVICES counts in."""
    listing = _ask(['rocminfo'], {name: value for name, value in env.items() if name != AMD})
    gpus: list[Gpu] = []
    for agent in re.split(r'^Agent \d+', listing, flags=re.M):
        if re.search(r'Device Type:\s+GPU', agent):
            name = re.search(r'Marketing Name: *(\S.*)', agent) or re.search(r'Name: *(\S.*)', agent)
            uuid, size = re.search(r'Uuid:\s+(GPU-[0-9a-fA-F]+)', agent), re.search(r'Size:\s+(\d+)\(\w+\) KB', agent)
            index = str(len(gpus))
            memory = int(size[1]) << 10 if size else None
            gpus.append(Gpu(index, name[1].strip() if name else 'AMD GPU', memory, index, uuid[1] if uuid else None))
    return gpus
