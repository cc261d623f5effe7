"""`python -m benchmarks.run ARGS` is `jepagym run ARGS`."""

import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    if find_spec("jepagym") is None:  # a clone that isn't installed
        sys.path += [str(package.parent) for package in Path(__file__).resolve().parents[1].glob("*/jepagym")]

    from jepagym.benchmarks.cli import main

    sys.exit(main(["run", *sys.argv[1:]]))
