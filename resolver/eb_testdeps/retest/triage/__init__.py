"""Find out why each failure of a run fails, by running it again in other ways.

`session` takes the failures in turn, within the time. `diagnose` decides what to try for one, and what that shows.
`lab` runs one try, and `tries` remembers them. `history` knows what ran before a test and beside it, `variables` and
`alternatives` what else to suspect, and `search` narrows suspects down.
"""
