"""Find out which Python packages are available to the tests, or will be after a build.

model        `Package`, and `Supply`: all the packages of one Python
live         asks a real Python for its packages, and tries imports in it
easyconfigs  predicts the packages from easyconfigs, when nothing is installed
recipe       reads the Python packages from the parameters of one easyconfig
index        searches all easyconfigs of the robot path by package name
tree         lists the easyconfigs in a folder, and notices changes
stdlib       the standard library of each Python version
modules      loads environment modules, and inspects the loaded ones
site         reads a site's module files without loading them
"""
