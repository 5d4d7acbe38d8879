"""Prints the table of docs/sharding.md: error against ring size, for both ways of merging."""

import json
import subprocess
from pathlib import Path

COMMAND = Path(__file__).parent.parent / "build/attncheck"
CASE = "dtype=bf16,sq=2048,d=64"
RINGS = (1, 2, 4, 8, 16, 32)
TENSORS = ("o", "dq", "dk", "dv")
UNIT = 2**-8


def errors(merge: str) -> list[list[str]]:
    """For each ring, each tensor's relative error in units of bf16's roundoff."""
    answers = subprocess.run(
        [COMMAND, "run", "--kernel=cpu", f"--merge={merge}", "--reruns=0", "--stream"],
        input="".join(f"{CASE},ring={ring}\n" for ring in RINGS),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    records = [json.loads(line)["tensors"] for line in answers.stdout.splitlines()]
    return [[f"{r[name]['relative_error'] / UNIT:.2f}" for name in TENSORS] for r in records]


def main() -> None:
    print("| Ranks | fp32: O | dQ | dK | dV | 16 bits: O | dQ | dK | dV |")
    print("|---" * 9 + "|")
    for ring, wide, narrow in zip(RINGS, errors("fp32"), errors("16"), strict=True):
        print("|", " | ".join([str(ring), *wide, *narrow]), "|")


if __name__ == "__main__":
    main()
