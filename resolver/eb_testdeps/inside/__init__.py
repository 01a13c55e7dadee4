"""Files that run in the module's Python (3.8 or newer), with only the standard library and pytest.

The product copies them to a private folder, so that nothing else gets onto the tests' path. It imports only
`protocol`, which says what the two sides tell each other, and the name of the variable that `finder` reads.
"""
