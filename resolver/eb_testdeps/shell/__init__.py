"""Reads a test command without running it. Nothing else looks at shell text.

`syntax` splits the text into steps and expands their words. `reader` follows the steps to each pytest call, and gives
the types of `command`; `view` has the files as each call will find them. The other files answer questions about that.
"""
