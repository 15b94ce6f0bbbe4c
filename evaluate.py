"""Run `robustify evaluate` from a checkout."""

import sys

from robustify.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
