"""What we make of Slurm's answers, where the tests' own cluster cannot give them. The stand-ins print its formats."""

import os

import pytest

from eb_testdeps.retest import slurm
from support import write

FORGOTTEN = 'echo "slurm_load_jobs error: Invalid job id specified" >&2; exit 1'


@pytest.fixture
def states(tmp_path, monkeypatch):
    def states(squeue, sacct='exit 1', sbatch='echo 777', ask_again=False):
        scripts = {'squeue': squeue, 'sacct': sacct, 'sbatch': sbatch}
        write(tmp_path, {f'bin/{name}': f'#!/bin/bash\n{script}\n' for name, script in scripts.items()})
        folders = [tmp_path / f'shard-{number}' for number in (1, 2, 3)]
        if not folders[0].exists():
            for folder in folders:
                folder.mkdir()
            slurm.submit(tmp_path / 'script', tmp_path, [1, 2, 3], 'toy', [])
        return [job.state if not job.is_active else 'live' for job in slurm.jobs_of(folders, ask_again).values()]

    monkeypatch.setenv('PATH', f'{tmp_path}/bin:{os.environ["PATH"]}')
    return states


def test_a_job_on_another_cluster_is_asked_about_there(states):
    squeue = f'[[ $* = *--clusters=far* ]] || {{ {FORGOTTEN}; }}; printf "CLUSTER: far\\n777_[1-3]|PENDING\\n"'
    assert states(squeue, sbatch='echo "777;far"') == ['live'] * 3


def test_waiting_tasks_stand_together_in_a_range(states):
    assert states(FORGOTTEN, 'printf "777_2|CANCELLED by 0\\n777_[1,3-9:2%%1]|PENDING\\n"') == [
        'live',
        'CANCELLED',
        'live',
    ]


@pytest.mark.parametrize('state', ['RESV_DEL_HOLD', 'REQUEUE_HOLD', 'REQUEUE_FED', 'STAGE_OUT', 'EXPEDITING'])
def test_a_held_job_has_not_ended(states, state):
    assert states(f'printf "777_1|{state}\\n777_2|TIMEOUT\\n"') == ['live', 'TIMEOUT', 'UNKNOWN']


def test_a_requeued_job_is_seen_before_its_shard_is_submitted_again(states):
    assert states('echo "777_[1-3]|NODE_FAIL"') == ['NODE_FAIL'] * 3
    assert states('echo "777_1|PENDING"', ask_again=True) == ['live', 'NODE_FAIL', 'NODE_FAIL']


def test_a_cluster_that_the_user_names_later_hides_no_job(states, monkeypatch):
    monkeypatch.setenv('SLURM_CLUSTERS', 'far')
    assert states(f'[[ -z $SLURM_CLUSTERS ]] || {{ {FORGOTTEN}; }}; echo "777_[1-3]|RUNNING"') == ['live'] * 3
