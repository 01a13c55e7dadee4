import sys

from eb_testdeps.cli.main import main

if __name__ == '__main__':
    sys.exit(main())
