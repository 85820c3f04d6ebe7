"""`python -I -m workers.recover ORDER`: a worker whose one job is to recover a workspace's interrupted changes.

It prints each as a line of JSON. On failure it gives the reason on stderr, and exits with 1.
"""

import sys

from msgspec import json

from catalog.fs.history import History
from protocol.errors import CallError
from protocol.recovery import RecoveryOrder


def main() -> None:
    order = json.decode(sys.argv[1], type=RecoveryOrder)
    try:
        for change in History(order.limits).recover(after_restart=order.after_restart):
            sys.stdout.buffer.write(json.encode(change) + b"\n")
            sys.stdout.buffer.flush()
    except (CallError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
