"""Fuzzing what clients send.

uv run --with atheris python -m tests.front.fuzz_parser -max_total_time=60
"""

import sys

import atheris

with atheris.instrument_imports(include=["broker.front"]):
    from tests.front.test_parser import check
from tests.front.wire import ERAS, Speaker, encoded, notification

PARAMS = {"name": "Cat", "arguments": {"path": 'a\\"é', "n": [1.5, None, {}]}, "_meta": {"progressToken": 12345}}
VALID = [
    *(encoded(Speaker(era).message("tools/call", PARAMS)) for era in ERAS),
    encoded(notification("cancelled", requestId=1)),
]


def one_input(data):
    # The decoder is compiled code and gives no coverage, so each input is also spliced into valid messages.
    check(data)
    where, removed, inserted = int.from_bytes(data[:2]), sum(data[2:3]) % 16, data[3:]
    for valid in VALID:
        cut = where % len(valid)
        check(valid[:cut] + inserted + valid[cut + removed :])


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
