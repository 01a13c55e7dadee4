"""The parts of `eb-testdeps audit` that do not need EasyBuild. The `audit_*` files of `eb/commands/` drive them.

model     what to audit, and the result
defects   flaws in an easyconfig's test command
modules   loads an installed module, and checks its Python packages
records   how an installed module was tested
changed   the files that git reports as changed
baseline  the findings that a site has accepted
summary   the result as text, Markdown or JSON
"""
