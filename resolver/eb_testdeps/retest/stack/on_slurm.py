"""Run a stack as a Slurm job array. Each task takes its share of the packages that the folder's plan lists."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from eb_testdeps.record.model import MAX_SHARDS
from eb_testdeps.record.store import shard_folder
from eb_testdeps.retest import slurm
from eb_testdeps.retest.on_slurm import Submission
from eb_testdeps.support.text import count


def jobs_folder(output: Path) -> Path:
    """It has the script, and for each task its output and its state."""
    return output / '_slurm'


def submit_stack(
    output: Path, packages: int, arguments: Sequence[str], how: Submission, say: Callable[[str], None]
) -> list[Path]:
    """One task for each package, as far as the site allows. Returns the tasks' folders, for `slurm.follow`."""
    folder = jobs_folder(output)
    how = how.with_options_of(folder)
    total = min(filter(None, [packages, how.shards, MAX_SHARDS, slurm.largest_array(how.sbatch_words)]))
    numbers = range(1, total + 1)
    tasks = [shard_folder(folder, number) for number in numbers]
    for task in tasks:
        task.mkdir(parents=True, exist_ok=True)
    command = shlex.join(how.command(arguments))
    script = slurm.write_script(f'{command} --shard "$SLURM_ARRAY_TASK_ID/{total}"', folder, how.env)
    array = slurm.submit(script, folder, numbers, 'stack', how.sbatch_words)
    how.keep_options_in(folder)
    what = f'{count(packages, "package")} in {count(total, "task")}'
    say(f'submitted {what} as job array {array}; the results go to {output}')
    return tasks
