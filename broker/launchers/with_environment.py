"""`python -m broker.launchers.with_environment PID COMMAND...` runs a command with the variables that PID began with.

They go from process to process, so that no secret is written to a file or a command line on the way.
"""

import os
import sys

if __name__ == "__main__":
    with open(f"/proc/{int(sys.argv[1])}/environ", "rb") as file:
        original = dict(pair.split(b"=", 1) for pair in file.read().split(b"\0") if pair.find(b"=") > 0)
    from_entry = {name: os.environb[name] for name in (b"STOCKADE_HOME", b"STOCKADE_CLIENT") if name in os.environb}
    os.execve(sys.argv[2], sys.argv[2:], original | from_entry)
