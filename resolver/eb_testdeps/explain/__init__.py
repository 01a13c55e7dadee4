"""Finds the cause in the log of a build that ran without our easyblocks.

`lines` reads the log however it was saved, `scan` picks out the `facts`, and `diagnosis` turns those into findings,
with the help of `failures`. `recipe` tells what the test command exports and leaves out, and `drawing` shows both.
"""
