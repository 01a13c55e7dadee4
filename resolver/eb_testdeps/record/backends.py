"""Where the processes of a run have computed, taken together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from eb_testdeps.record.parts import Environment, ProcessFacts


def fallen_back(processes: Sequence[ProcessFacts]) -> list[ProcessFacts]:
    """Those that have run tests on the CPU, although the recipe did not ask for that."""
    return [each for each in processes if each['backend'] == 'cpu' and each['tests'] and not each.get('on_purpose')]


def backend_facts(processes: Sequence[ProcessFacts]) -> Environment:
    """Entries for a record's `environment`. A run is a GPU run only if no process has fallen back to the CPU."""
    on_gpu = [each for each in processes if each['backend'] != 'cpu']
    speaker = (fallen_back(processes) or on_gpu or processes)[0]
    facts = Environment(backend=speaker['backend'], devices=speaker.get('devices', ()), processes=processes)
    if 'errors' in speaker:
        facts['backend_errors'] = speaker['errors']
    return facts


def described_gpus(environment: Environment) -> str:
    """The job's GPUs, as in '2 x NVIDIA A100'; empty if it had none."""
    names = Counter(str(gpu.get('name')) for gpu in environment.get('gpus', ()))
    return ', '.join(f'{number} x {name}' for name, number in sorted(names.items()))
