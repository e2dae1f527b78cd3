"""Records what a release does, in record.json and written/. From the project's folder:

    git worktree add ../release 43ca962
    python -m tests.compatibility.record ../release

Run it after adding a case, and never on code that is not released.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.compatibility import inputs
from tests.compatibility.calls import CALLS
from tests.compatibility.commands import COMMANDS, KEPT_OUTPUTS


def record(release, scratch):
    sys.path.insert(0, str(release))
    os.environ |= {"GPUFILT_BACKEND": "cpu", "GPUFILT_CACHE_DIR": str(scratch / "kernels")}
    from tests.compatibility import observe  # only now does it find the release's gpufilt

    assert Path(observe.gpufilt.__file__).is_relative_to(release), f"{release} holds no gpufilt"
    files = scratch / "inputs"
    files.mkdir()
    inputs.write_all(files)

    observe.WRITTEN.mkdir(exist_ok=True)
    (scratch / "written").mkdir()
    for name, line in KEPT_OUTPUTS.items():
        if not (observe.WRITTEN / name).exists():  # an earlier release's file stays
            observe.run([*line.split(), "-o", f"../written/{name}"], files).check_returncode()
            shutil.move(scratch / "written" / name, observe.WRITTEN)

    seen = {call: observe.call(call) for call in CALLS}
    for number, line in enumerate(COMMANDS):
        seen[line] = observe.command(line, files, scratch / f"command{number}")
    for name in KEPT_OUTPUTS:
        seen[name] = observe.reading(name, scratch / f"reading-{name}")
    rows = ",\n".join(f"{json.dumps(case)}: {json.dumps(result)}" for case, result in seen.items())
    observe.RECORD.write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]).resolve(), Path(folder))
