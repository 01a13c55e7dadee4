"""A two-node Slurm in a network namespace of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from eb_testdeps.run import reaper
from support import environment_with, execute

TOOLS = ('unshare', 'nsenter', 'ip', 'munged', 'slurmctld', 'slurmd', 'sbatch')
# Slurm resolves no name unless some interface besides the loopback has an address.
NETWORK = (
    'ip link set lo up && ip link add one type veth peer name two && ip address add 192.0.2.1/24 dev one && '
    'ip link set one up && ip link set two up && echo up && exec sleep 7200'
)
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize=3
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=1 RealMemory=8000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=1 RealMemory=8000
PartitionName=main Nodes=n1,n2 Default=YES State=UP
"""


class Unavailable(Exception):
    """This machine lacks something that a cluster needs."""


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.2)


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix='slurm-'))
        self.env = {'SLURM_CONF': self.folder / 'slurm.conf', 'PATH': os.environ['PATH'] + ':/usr/sbin:/sbin'}
        self.enter, self._processes = [], []

    def _start(self, *argv, **options):
        env = environment_with(self.env)
        options = {'stdout': subprocess.DEVNULL, 'stderr': subprocess.DEVNULL, **options}
        self._processes.append(
            subprocess.Popen([*self.enter, *map(str, argv)], env=env, start_new_session=True, **options)
        )
        return self._processes[-1]

    def start(self):
        missing = [tool for tool in TOOLS if not shutil.which(tool, path=self.env['PATH'])]
        if missing or os.geteuid():
            raise Unavailable(f'a Slurm cluster needs {", ".join(missing) or "root"}')
        holder = self._start('unshare', '-n', 'sh', '-c', NETWORK, stdout=subprocess.PIPE)
        if not holder.stdout.readline():
            raise Unavailable('a Slurm cluster needs a network namespace, and none can be made here')
        self.enter = ['nsenter', f'--net=/proc/{holder.pid}/ns/net']
        folder = self.folder
        folder.chmod(0o755)
        (folder / 'key').write_bytes(os.urandom(128))
        (folder / 'key').chmod(0o600)
        (folder / 'slurm.conf').write_text(
            CONFIGURATION.format(host=socket.gethostname().partition('.')[0], folder=folder)
        )
        files = {'socket': 'munge.socket', 'key-file': 'key', 'pid-file': 'munge.pid', 'seed-file': 'seed'}
        self._start(
            'munged', '--foreground', '--force', *(f'--{option}={folder / name}' for option, name in files.items())
        )
        try:
            wait_for((folder / 'munge.socket').exists, 30)
            self._start('slurmctld', '-D')
            for node in ('n1', 'n2'):
                self._start('slurmd', '-D', '-N', node)
            wait_for(lambda: self.run('sinfo', '-N', '-h', '-o', '%t').out.split() == ['idle', 'idle'], 60)
        except TimeoutError:
            logs = ' '.join(log.read_text()[-300:] for log in folder.glob('*.log'))
            raise AssertionError(f'Slurm is installed, and did not start: {logs}') from None

    def run(self, *argv, env=None, **options):
        return execute(*self.enter, *argv, env={**self.env, **(env or {})}, **options)

    def stop(self):
        if self.enter:
            self.run('timeout', '10', 'scancel', '--user=root')
        reaper.end_all({process.pid for process in self._processes}, None, grace=3)
        for process in self._processes:
            process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
