"""The attncheck command, with this interpreter as the default for Python kernels."""

import os
import signal
import sys

from . import _native


def main() -> None:
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(_native.COMMAND, [_native.program(), *sys.argv[1:]], _native.environment())


if __name__ == "__main__":
    main()
