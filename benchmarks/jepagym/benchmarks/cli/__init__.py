"""The `jepagym` command."""

import errno
import io
import sys
from collections.abc import Sequence

from jepagym.benchmarks.cli.parser import make_parser
from jepagym.benchmarks.cli.verbs import VERBS
from jepagym.core.errors import InputError, printable


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale lacks must not lose the table
    try:
        return VERBS[options.pop("verb")](**options) or 0
    except InputError as error:
        return _fail(str(error))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return _fail(f"A write failed: {error.strerror}. Earlier results are kept. Make room, and run it again.")
        if error.filename is None:
            raise
        return _fail(f"{error.filename}: {error.strerror}. Check the path and its permissions.")
    except KeyboardInterrupt:
        print("\nStopped. The same command resumes any training where it left off.", file=sys.stderr)
        return 130


def _fail(message: str) -> int:
    # A message may quote a stranger's file, whose control characters must not reach the terminal.
    text = "\n".join(map(printable, message.split("\n")))
    print(f"jepagym: error: {text}", file=sys.stderr)
    return 2
