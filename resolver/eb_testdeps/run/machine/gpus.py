"""Find the GPUs that belong to this job, from the vendors' tools and variables and from Slurm's variables."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.support.files import GIB, MIB
from eb_testdeps.support.processes import run_briefly

CUDA_VARIABLE = 'CUDA_VISIBLE_DEVICES'
ROCR_VARIABLE = 'ROCR_VISIBLE_DEVICES'
#: HIP picks among the GPUs that ROCR's variable leaves visible. If this variable is not set, HIP reads CUDA's.
HIP_VARIABLE = 'HIP_VISIBLE_DEVICES'
#: Seconds to wait for nvidia-smi or rocminfo.
TOOL_TIMEOUT = 20

#: Slurm sets these for the processes that it starts. After ssh into an allocation, there is only the job's id.
_SLURM_PROCESS_VARIABLES = ('SLURM_JOB_NODELIST', 'SLURM_CPUS_ON_NODE', 'SLURM_JOB_GPUS', 'SLURM_STEP_GPUS')


@dataclass(frozen=True)
class Gpu:
    """One GPU, or one MIG instance."""

    #: The entry of the vendor's variable that selects this GPU.
    token: str
    name: str = 'unknown GPU'
    #: In bytes.
    memory: int | None = None
    index: str | None = None
    uuid: str | None = None
    #: The compute mode lets only one process use this GPU at a time.
    is_exclusive: bool = False

    @property
    def is_mig_instance(self) -> bool:
        return (self.uuid or self.token).startswith('MIG-')

    def is_named_by(self, token: str) -> bool:
        """Whether an entry of the vendor's variable selects this GPU. The entry may be the start of a UUID."""
        if token in (self.token, self.index):
            return True
        return self.uuid is not None and len(token) > len('GPU-') and self.uuid.startswith(token)


@dataclass(frozen=True)
class Gpus:
    """The job's GPUs, and how sure we are of them."""

    devices: tuple[Gpu, ...] = ()
    #: The variable by which their vendor selects GPUs.
    variable: str = CUDA_VARIABLE
    #: False if the vendor's tool gave no answer, so that only the variable says which GPUs exist.
    confirmed: bool = True
    #: Why there are no GPUs, or why they are not confirmed.
    reason: str = ''
    #: The node has GPUs that are not the job's, and nothing hides them yet.
    exposed: bool = False
    #: The node does not have the vendor's tool, and so most likely no GPU of that vendor.
    tool_missing: bool = False

    @property
    def can_be_used_together(self) -> bool:
        """Whether one process can have several of the GPUs. A process can use only one MIG instance."""
        return len(self.devices) > 1 and not any(gpu.is_mig_instance for gpu in self.devices)

    @property
    def variables(self) -> tuple[str, ...]:
        """All the variables that can hide these GPUs."""
        if self.variable == ROCR_VARIABLE:
            return (ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE)
        return (CUDA_VARIABLE,)

    def for_worker(self, worker: int) -> Gpu:
        """The GPU of a worker, counted from 0. The workers get the GPUs in turn."""
        return self.devices[worker % len(self.devices)]

    def env_for(self, *gpus: Gpu) -> dict[str, str]:
        """The variables that give a process these GPUs and no others."""
        env = {self.variable: ','.join(gpu.token for gpu in gpus)}
        if self.variable == ROCR_VARIABLE:
            # HIP counts within what ROCR leaves visible, and reads CUDA's variable too.
            indices = ','.join(str(index) for index in range(len(gpus)))
            env[HIP_VARIABLE] = indices
            env[CUDA_VARIABLE] = indices
        return env


class _ToolError(Exception):
    """A vendor's tool has not said which GPUs there are."""


class _ToolMissingError(_ToolError):
    """A vendor's tool is not installed."""


def find_gpus(env: Mapping[str, str], variables: Sequence[str] = (CUDA_VARIABLE, ROCR_VARIABLE)) -> Gpus:
    """The job's GPUs, from one of the vendors that these variables stand for.

    Slurm sets both vendors' variables unless it is told otherwise, so the tools decide whose GPUs these are.
    """
    candidates = [_find_gpus_of_vendor(variable, env) for variable in variables]
    best = max(candidates, key=_certainty)
    if best.devices or best.exposed:
        return best
    reason = '; '.join(gpus.reason for gpus in candidates)
    tool_missing = any(gpus.tool_missing for gpus in candidates)
    return replace(best, reason=reason, tool_missing=tool_missing)


def driver_version() -> str | None:
    """The name and version of NVIDIA's or AMD's kernel module, if one is loaded."""
    for module in ('nvidia', 'amdgpu'):
        with contextlib.suppress(OSError):
            version = Path('/sys/module', module, 'version').read_text().strip()
            return f'{module} {version}'
    return None


def valid_tokens(value: str) -> list[str]:
    """The entries that count in the value of a vendor's variable.

    The drivers stop reading at the first entry that is not valid, such as -1 or Slurm's NoDevFiles.
    """
    tokens = []
    for entry in value.split(','):
        token = entry.strip()
        if not re.fullmatch(r'[0-9]+|(GPU|MIG)-\S+', token):
            break
        if token not in tokens:
            tokens.append(token)
    return tokens


def _certainty(gpus: Gpus) -> tuple[bool, bool, bool]:
    """A sort key that puts the vendor last whose GPUs the node is likeliest to have."""
    has_devices = bool(gpus.devices)
    return has_devices and gpus.confirmed, has_devices, gpus.exposed


def _find_gpus_of_vendor(variable: str, env: Mapping[str, str]) -> Gpus:
    value = env.get(variable)
    tokens = valid_tokens(value or '')
    if value is not None and not tokens:
        return Gpus((), variable, reason=f'{variable} is {value!r}')

    try:
        on_node = _list_nvidia_gpus(env) if variable == CUDA_VARIABLE else _list_amd_gpus(env)
    except _ToolError as error:
        unconfirmed = tuple(Gpu(token) for token in tokens)
        tool_missing = isinstance(error, _ToolMissingError)
        return Gpus(unconfirmed, variable, confirmed=False, reason=str(error), tool_missing=tool_missing)
    if not on_node:
        tool = 'nvidia-smi' if variable == CUDA_VARIABLE else 'rocminfo'
        return Gpus((), variable, reason=f'{tool} lists no GPU')

    visible = on_node if value is None else _gpus_named_by(tokens, on_node)
    if not visible:
        return Gpus((), variable, reason=f'{variable}={value} names no GPU of this node')
    if variable == ROCR_VARIABLE:
        hip_variable = _variable_that_hip_reads(env)
        if hip_variable is not None:
            return _picked_by_hip(visible, hip_variable, env)
    if value is None:
        return _granted_by_slurm(on_node, variable, env)
    return Gpus(tuple(visible), variable)


def _gpus_named_by(tokens: Sequence[str], on_node: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs that the entries of a variable select, up to the first entry that selects none."""
    named = []
    for token in tokens:
        matches = [gpu for gpu in on_node if gpu.is_named_by(token)]
        if matches:
            named.append(replace(matches[0], token=token))
        elif token.startswith('MIG-GPU-'):  # drivers before R470 use this form, which nvidia-smi does not list
            named.append(Gpu(token))
        else:
            break
    return named


def _variable_that_hip_reads(env: Mapping[str, str]) -> str | None:
    """The variable by which HIP picks among the visible GPUs, if any.

    Where Slurm has given CUDA's and ROCR's variables the same list, that is one choice and not two.
    """
    if HIP_VARIABLE in env:
        return HIP_VARIABLE
    if CUDA_VARIABLE in env and env[CUDA_VARIABLE] != env.get(ROCR_VARIABLE):
        return CUDA_VARIABLE
    return None


def _picked_by_hip(visible: Sequence[Gpu], hip_variable: str, env: Mapping[str, str]) -> Gpus:
    picked = []
    for token in valid_tokens(env[hip_variable]):
        if token.isdigit() and int(token) < len(visible):
            picked.append(visible[int(token)])
    if not picked:
        return Gpus((), ROCR_VARIABLE, reason=f'{hip_variable} names no GPU')
    return Gpus(tuple(picked), ROCR_VARIABLE)


def _granted_by_slurm(on_node: Sequence[Gpu], variable: str, env: Mapping[str, str]) -> Gpus:
    """The job's share of the node's GPUs, where the vendor's variable is not set. Outside Slurm that is all of them."""
    started_by_slurm = 'SLURM_JOB_ID' in env and any(name in env for name in _SLURM_PROCESS_VARIABLES)
    if not started_by_slurm:
        return Gpus(tuple(on_node), variable)

    indices = valid_tokens(env.get('SLURM_STEP_GPUS') or env.get('SLURM_JOB_GPUS', ''))
    # Where a cgroup hides the other GPUs, the tool numbers the job's from 0, and Slurm's numbers do not apply.
    if len(on_node) == len(indices) or env.get('SLURM_GPUS_ON_NODE') == str(len(on_node)):
        return Gpus(tuple(on_node), variable)

    granted = tuple(gpu for gpu in on_node if gpu.index in indices)
    if not granted:
        reason = f'Slurm gave this job no GPU (set {variable} to use one all the same)'
        return Gpus((), variable, reason=reason, exposed=True)
    return Gpus(granted, variable, exposed=True)


def _run_tool(tool: str, arguments: Sequence[str], env: Mapping[str, str]) -> str:
    """The output of a vendor's tool. Raises _ToolError if the tool is missing, fails or hangs."""
    search_path = env.get('PATH', '')
    if tool == 'rocminfo':
        search_path += ':/opt/rocm/bin'
    program = shutil.which(tool, path=search_path)
    if program is None:
        raise _ToolMissingError(f'{tool} is not installed')
    finished = run_briefly([program, *arguments], env, TOOL_TIMEOUT)
    if finished.status != 0:
        raise _ToolError(f'{tool} failed: {finished.failure(TOOL_TIMEOUT)}')
    return finished.output


def _list_nvidia_gpus(env: Mapping[str, str]) -> list[Gpu]:
    """The node's NVIDIA GPUs. A GPU in MIG mode counts as its instances.

    The tokens are UUIDs, because CUDA may number the GPUs otherwise than nvidia-smi.
    """
    listing = _run_tool('nvidia-smi', ['-L'], env)
    query = ['--query-gpu=uuid,memory.total,compute_mode', '--format=csv,noheader,nounits']
    try:
        table = _run_tool('nvidia-smi', query, env)
    except _ToolError:
        table = ''
    memory = {uuid: int(mib) * MIB for uuid, mib in re.findall(r'(GPU-[^\s,]+),\s*(\d+)', table)}
    exclusive = set(re.findall(r'(GPU-[^\s,]+),.*Exclusive', table))

    gpus = []
    for block in re.split(r'^(?=GPU \d+:)', listing, flags=re.M):
        heading = re.match(r'GPU (\d+): (.*) \(UUID: ([^)]+)\)', block)
        if heading is None:
            continue
        index, name, uuid = heading.groups()
        instances = re.findall(r'MIG (\S*?(\d+)gb\S*)\s+Device\s+\d+: \(UUID: ([^)]+)\)', block)
        for kind, gib, mig_uuid in instances:
            gpus.append(Gpu(mig_uuid, f'{name} MIG {kind}', memory=int(gib) * GIB, index=index, uuid=mig_uuid))
        if not instances:
            gpus.append(Gpu(uuid, name, memory.get(uuid), index=index, uuid=uuid, is_exclusive=uuid in exclusive))
    return gpus


def _list_amd_gpus(env: Mapping[str, str]) -> list[Gpu]:
    """The node's AMD GPUs. rocminfo, unlike rocm-smi, lists them in the order that ROCR_VISIBLE_DEVICES counts in."""
    with_all_gpus = dict(env)
    with_all_gpus.pop(ROCR_VARIABLE, None)
    listing = _run_tool('rocminfo', [], with_all_gpus)

    gpus: list[Gpu] = []
    for agent in re.split(r'^Agent \d+', listing, flags=re.M):
        if not re.search(r'Device Type:\s+GPU', agent):
            continue
        index = str(len(gpus))
        name = _first_group(r'Marketing Name: *(\S.*)', agent) or _first_group(r'Name: *(\S.*)', agent) or 'AMD GPU'
        kib = _first_group(r'Size:\s+(\d+)\(\w+\) KB', agent)
        memory = int(kib) * 1024 if kib else None
        uuid = _first_group(r'Uuid:\s+(GPU-[0-9a-fA-F]+)', agent)
        gpus.append(Gpu(index, name.strip(), memory, index=index, uuid=uuid))
    return gpus


def _first_group(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None
