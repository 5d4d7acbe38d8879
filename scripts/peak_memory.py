"""Runs a command, and gives the most memory that it and all of its descendants held at once."""

import sys
import time
from contextlib import suppress

import psutil


def main() -> int:
    start, peak = time.monotonic(), 0
    command = psutil.Popen(sys.argv[1:])
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [command, *command.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
        time.sleep(0.02)
    print(f"{peak / 1e9:.1f} GB at most, in all processes; {time.monotonic() - start:.0f} s")
    return int(command.returncode)


if __name__ == "__main__":
    sys.exit(main())
