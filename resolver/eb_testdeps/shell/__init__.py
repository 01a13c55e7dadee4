"""Read a test command without running it. No other package looks at shell text.

From text to pytest calls:

- `syntax` splits the text into steps (simple commands), and expands their words.
- `reader` follows the steps to each pytest call. It tracks the working directory and the variables in `state`, the
  files that are changed in `paths`, and looks up what a program does in `programs`.
- `command` has the types that the reader returns.
- `pytest_args` parses the arguments of a call.

Questions about a command:

- `flow`: what happens when a pytest call fails?
- `mentions`: which words and variables stand anywhere in the text, even inside quotes?
- `differences`: what has an edit changed?
- `prelude`: which part of `pretestopts` must run only once?
- `translate`, with `invocation`: which of our easyconfig parameters would say the same?
"""
