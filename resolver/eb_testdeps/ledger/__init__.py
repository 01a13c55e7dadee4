"""Turn the events that the test processes have written, the ledger, into outcomes, findings and a verdict.

Only `reading` touches files. In the order in which the data flows:

reading         reads the ledger's folder into the types of `model`
model           commands, their pytest sessions, and the processes of each
deaths          how a process has crashed or timed out
ranks           which rank has failed first, under a launcher such as mpirun
written_calls   matches the pytest calls in a shell command with the sessions that have run
calls           one pytest call, and whether it is a retry of another
outcomes        one outcome for each test, over all calls
resumed         merges those with the outcomes of the run that is resumed
interrupted     the tests that were running when the run was stopped
wrong_versions  hints that a package of the wrong version has caused a failure
faults          what went wrong with a call, apart from its tests
command_faults  what went wrong with a command, apart from its calls
observed        the variables, backend and imports that the processes have seen
rules           how many tests each deselection has matched
account         puts all of that into a record
verdict         gives a record its verdict
"""
