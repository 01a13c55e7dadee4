"""Reads a test command without running it. Nothing else looks at shell text.

`syntax` splits the text into steps and expands their words. `reader` follows the steps to each pytest call, with the
help of `scope`, `paths` and `programs`, and gives the types of `command`. `pytest_args` knows pytest's options.

The rest asks questions of a command: `flow`, what happens when a call fails; `mentions`, what stands anywhere in it;
`prelude`, which part must run only once; and `translate`, with `invocation`, how our parameters would say the same.
`shielded` finds the Pythons that PYTHONPATH does not reach.
`expressions` spots a -k without its quotes, and `templates` keeps EasyBuild's templates from being misread.
"""
