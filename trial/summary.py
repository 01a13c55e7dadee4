"""Run the trial's parts, and write down what each has seen."""

from __future__ import annotations

import json
import os
import platform
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from parts import PARTS, Failed, LeftOut, Trial
from sandbox import KIT, Sandbox, gpu_settings


def run_parts(trial: Trial, results: Counter[str]) -> Iterator[str]:
    """Run each part, count its result, and yield the line that says what it saw."""
    for name, part in PARTS.items():
        try:
            text = part(trial)
            result = 'passed'
        except LeftOut as reason:
            text = str(reason)
            result = 'left out'
        except Failed as reason:
            text = str(reason)
            result = 'FAILED'
        except Exception as error:
            text = f'the trial itself raised {error!r}'
            result = 'FAILED'
        results[result] += 1
        yield f'{result:9}{name}: {text}'


def header() -> Iterator[str]:
    commit = (KIT / 'commit').read_text().strip()
    yield f'GPU trial of easybuild-testdeps {commit} on {platform.node()}, with {sys.executable}'
    if names := gpu_settings():
        yield f'unset for the trial: {", ".join(names)}'
    if mode := os.environ.get('EB_TESTDEPS_MODE'):
        yield f'EB_TESTDEPS_MODE is {mode}; the parts expect enforce'


def main(output: Path) -> int:
    started = time.monotonic()
    output.mkdir(parents=True, exist_ok=True)
    results: Counter[str] = Counter()
    with open(output / 'summary.txt', 'w') as summary, tempfile.TemporaryDirectory(prefix='gpu-trial-') as scratch:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line, file=summary, flush=True)

        for line in header():
            say(line)
        sandbox = Sandbox(Path(scratch), output)
        trial = Trial(sandbox)
        for line in run_parts(trial, results):
            say(line)
            (output / 'seen.json').write_text(json.dumps(trial.seen, indent=1))

        counts = ', '.join(f'{number} {result}' for result, number in results.items())
        say(f'{counts} in {time.monotonic() - started:.0f} s; the details are in {output}')
    return 1 if results['FAILED'] else 0
