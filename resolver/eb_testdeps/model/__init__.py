"""The types that all other parts use.

`findings` has every kind of finding. `parameters` checks an easyconfig's test parameters, and makes `settings` of them.
A `profile` is what an easyblock knows of one project's tests, with its `hints` at known errors. `names` relates
distributions to import names, and `cpu` names processors.
"""
