"""Find the cause of a failure in the log of a build, for `eb-testdeps explain`.

From a log to its facts:
    lines.py            reads the log, however it was saved
    scan.py             goes through the lines once
    facts.py            what the scan keeps
    build_errors.py     reads the error with which EasyBuild has ended the build
    step_errors.py      reads the error of a backend, an import or a compiler, and finds its fix
    crash.py            reads Python's stacks at a fatal error
    suites.py           reads the summaries of PyTorch's and TensorFlow's easyblocks
    unittest_output.py  reads unittest's report

From the facts to findings:
    diagnosis.py        picks the cause
    failures.py         sums up failed tests by their errors
    without_tests.py    explains a log that shows no failed test
    pip_errors.py       explains a failure of `pip check` or `pip list`
    command_summary.py  what the test command exports and leaves out

The results:
    render.py           an explanation as text, Markdown or JSON
    as_run.py           a log as a run, for `eb-testdeps compare`
"""
