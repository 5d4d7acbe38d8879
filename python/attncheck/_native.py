"""Where the compiled parts are, and how to run the command. The build fills in the blanks."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

VERSION = "@VERSION@"
FOLDER = (Path(__file__).parent / "@BUNDLE@").resolve()
COMMAND = FOLDER / "attncheck"
WORKER = FOLDER / "attncheck-worker.so"


def get_include() -> str:
    """The folder to give a compiler's -I, so that it finds <attncheck/kernel.h>."""
    return str(FOLDER / "include")


def program() -> str:
    """What a user types for this installation, which begins each line that reproduces a failure."""
    script = os.path.join(sysconfig.get_path("scripts"), "attncheck")
    if shutil.which("attncheck") == script:
        return "attncheck"
    return script if os.path.exists(script) else str(COMMAND)


def environment() -> dict[str, str]:
    return {"ATTNCHECK_PYTHON": sys.executable, **os.environ}


def failure(status: int, stderr: bytes) -> Exception:
    """What to raise when the command ends badly."""
    message = stderr.decode(errors="replace").strip().removeprefix("attncheck: ")
    if status == 2:
        return ValueError(message)
    return RuntimeError(message or f"attncheck ended with status {status}")


def output_of(*arguments: str, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        [COMMAND, *arguments], capture_output=True, stdin=subprocess.DEVNULL, env=env
    )
    if done.returncode:
        raise failure(done.returncode, done.stderr)
    return done.stdout.decode()
