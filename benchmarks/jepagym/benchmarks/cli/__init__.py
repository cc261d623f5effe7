"""The `jepagym` command."""

import errno
import io
import os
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
        status = VERBS[options.pop("verb")](**options) or 0
        sys.stdout.flush()  # so that a closed pipe shows here, and not as Python exits
        return status
    except InputError as error:
        return _fail(str(error))
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail again
        return 141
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
