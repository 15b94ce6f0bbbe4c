"""Run `robustify train` from a checkout."""

import sys

from robustify.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
