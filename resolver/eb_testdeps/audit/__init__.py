"""The parts of an audit that need no EasyBuild. `eb/audit_tree.py` and `eb/audit_site.py` drive them.

`model` has what is audited and the result. `defects` judges a test command, and `modules` an installed module.
`changed` asks git, `baseline` holds the accepted findings, and `summary` draws the rest.
"""
