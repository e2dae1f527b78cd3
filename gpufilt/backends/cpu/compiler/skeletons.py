"""Numba runs in a process of its own, where none of the user's settings for it can change the code."""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm

from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.compiler.task import TASK
from gpufilt.errors import BackendError

# With no reference counts and no exceptions, the object code needs nothing of Numba's to run.
OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False}


def compiled(skeleton: str, symbol: str) -> llvm.ModuleRef:
    """A module whose one public function, `symbol`, is the skeleton."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, skeleton, symbol],
        cwd=Path(__file__).parent,  # Numba would read a settings file in the user's folder
        env=environment,
        input=b"",
        capture_output=True,
        start_new_session=True,  # Ctrl-C is for this process, which then ends the child
    )
    if child.returncode:
        *_, reason = [f"status {child.returncode}", *child.stderr.decode(errors="replace").splitlines()]
        raise BackendError(f"Numba could not compile a kernel: {reason}", "Install numba again")
    return llvm.parse_bitcode(child.stdout)


def _bitcode(skeleton: str, symbol: str) -> bytes:
    import numba

    function = numba.cfunc(numba.void(numba.from_dtype(TASK)), **OPTIONS)(pkgutil.resolve_name(skeleton))
    module = llvm.parse_assembly(function.inspect_llvm())
    for each in (*module.functions, *module.global_variables):
        if each.name == function.native_name:
            each.name = symbol
        elif not each.is_declaration:
            each.linkage = "internal"
    return host_processor().optimised(module, "ipsccp", "global_dead_code_eliminate").as_bitcode()


if __name__ == "__main__":
    sys.stdout.buffer.write(_bitcode(*sys.argv[1:]))
