"""Complete a build that has failed in its tests, so that the result equals that of a clean build.

While a bundle is built, `checkpoints` lists its files in front of each tested extension. When tests
fail, `configuration` and `ingredients` store what has gone into the build.

`command` starts `eb` with that configuration, and with `hooks`. There, `keeping` goes back to the latest checkpoint
that still holds, after asking `edits` what has changed in the easyconfig and `swaps` whether a changed module was only
for the tests. `proof` lets no module be written unless the tests have passed.
"""
