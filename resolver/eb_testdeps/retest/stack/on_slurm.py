"""Test a stack as a Slurm job array. Each task takes its share of the packages that the folder's plan lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from eb_testdeps.record.model import MAX_SHARDS
from eb_testdeps.record.store import shard_folder
from eb_testdeps.retest import slurm
from eb_testdeps.retest.on_slurm import Submission
from eb_testdeps.support.text import count


def jobs_folder(output: Path) -> Path:
    """The folder that holds the batch script, and the output and state of each task."""
    return output / '_slurm'


def submit_stack(
    output: Path, packages: int, arguments: Sequence[str], how: Submission, say: Callable[[str], None]
) -> list[Path]:
    """Submit one task for each package, as far as the site allows. Returns the tasks' folders, for `slurm.follow`.

    Each task runs `eb-testdeps` with the `arguments` and its own --shard.
    """
    folder = jobs_folder(output)
    submission = how.with_saved_sbatch_options(folder)
    limits = [packages, submission.shards, MAX_SHARDS, slurm.max_array_size(submission.sbatch_arguments)]
    total = min(limit for limit in limits if limit)
    numbers = range(1, total + 1)
    task_folders = [shard_folder(folder, number) for number in numbers]
    for task_folder in task_folders:
        task_folder.mkdir(parents=True, exist_ok=True)

    command = f'{submission.shell_command(arguments)} --shard "$SLURM_ARRAY_TASK_ID/{total}"'
    script = slurm.write_script(command, folder, submission.env)
    array_id = slurm.submit(script, folder, numbers, name='stack', options=submission.sbatch_arguments)
    submission.save_sbatch_options(folder)
    amount = f'{count(packages, "package")} in {count(total, "task")}'
    say(f'submitted {amount} as job array {array_id}; the results go to {output}')
    return task_folders
