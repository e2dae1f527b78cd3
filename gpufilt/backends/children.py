"""Python processes that share this one's work."""

import os
import subprocess
import sys


def start_child(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Run one of gpufilt's modules, with pipes to its stdin and stdout.

    It imports what this process would, and never a file that happens to lie in the working folder.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
