"""The outer loops, in Numba. They serve every window and type, and are imported only to compile."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm

from gpufilt.backends.cpu.target import Target
from gpufilt.errors import BackendError


def build(target: Target, symbol: str, module: str, function: str) -> llvm.ModuleRef:
    """Numba runs in a process of its own, where none of the user's settings for it can change the code."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, f"{__name__}.{module}:{function}", symbol],
        cwd=Path(__file__).parent,  # Numba would read a settings file in the user's folder
        env=environment,
        input=b"",
        capture_output=True,
        start_new_session=True,  # Ctrl-C is for this process, which then ends the child
    )
    if child.returncode:
        reason = (
            child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {child.returncode}"
        )
        raise BackendError(f"Numba could not compile a kernel: {reason}", "Install numba again")
    return llvm.parse_bitcode(child.stdout)
