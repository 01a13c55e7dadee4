"""Finds the cause in the log of a build. Where our easyblocks have run, that is the verdict which they have logged.

`lines` reads the log however it was saved, `scan` picks out the `facts`, and `diagnosis` turns those into findings,
with the help of `failures`. `recipe` tells what the test command exports and leaves out, and `drawing` shows both.
"""
