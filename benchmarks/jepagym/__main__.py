"""`python -m jepagym`."""

import sys

from jepagym.benchmarks.cli import main

if __name__ == "__main__":
    sys.exit(main())
