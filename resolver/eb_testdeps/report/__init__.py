"""Finding, merging and comparing records, and the ways to draw one."""
