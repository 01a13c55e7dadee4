"""What is there for the tests, as the types of `model`.

`live` asks a real Python, and `modules` says which loaded module brings what. `paper` goes by easyconfigs instead,
with `recipe` for one of them and `stdlib` for Python's own modules. `index` has all recipes of the robot path.
`site` has a site's module files, and `loading` loads one.
"""
