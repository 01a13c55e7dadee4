"""Files that run in the module's Python (3.8 or newer), with only the standard library and pytest.

The product copies them to a private folder, so that nothing else gets onto the tests' path. It imports only
`protocol`, which says what the two sides tell each other, `rule_paths`, `choice`, `spread`, and the name of the
variable that `finder` reads.

`probe` says what is installed, and `trial` whether pytest can collect a file. `plugin` starts the `recorder`, which
writes the ledger with `writer`; `selection`, `options`, `reports`, `exit_status`, `last_words`, `workers` and
`process` each tell it one thing, and `choice` says which tests are to run, with `spread` for shards and samples.
`conviction` ends a run whose collection shows a missing package. `changed_files` tells a retry from a call that reads
other files, and `scripts` notices a test script that dies before its first test.
For unittest, `start_hook` loads `unittest_hook`, which starts the `unittest_recorder` with its `unittest_cases` and
`unittest_results`.
`start_pytest`, `site_hook`, `finder` and `build` make tests import the build.
"""
