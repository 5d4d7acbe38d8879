"""How often `explain` names the right planted fault first.

python3 scripts/measure_explain.py [--opt tile_q=48 ...]

Each fault is explained on the case that `selftest` catches it with. The options make the kernel
under test round otherwise than the faults that it is compared with, as a real one would.
"""

import argparse
import os
import re
import subprocess
from pathlib import Path

COMMAND = Path(
    os.environ.get("ATTNCHECK_BUILD", Path(__file__).parent.parent / "build"), "attncheck"
)


def output_of(*arguments: str) -> str:
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--opt", action="append", default=[], help="an option of the cpu kernel")
    options = [f"--opt={option}" for option in parser.parse_args().opt]

    caught = re.findall(r"^caught +(\S+): (\S+) \((.*)", output_of("selftest"), re.M)
    first = listed = misconduct = 0
    for fault, case, reason in caught:
        text = output_of("explain", "--kernel", fault, *options, "--case", case)
        named = re.findall(r"^  \d\. (.*?):? ", text, re.M)
        if "Where the errors lie" not in text and text.startswith("FAIL"):
            misconduct += 1
        elif named[:1] == [fault]:
            first += 1
        else:
            listed += fault in named
            print(f"{fault} on {case} ({reason}\n  is explained as {named}", flush=True)
    print(
        f"of {len(caught)} faults, {first} come first and {listed} later in the list; "
        f"{misconduct} are crashes or misconduct, which need no hypothesis"
    )


if __name__ == "__main__":
    main()
