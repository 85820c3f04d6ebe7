"""Fuzzing what workers send.

uv run --with atheris python -m tests.pool.fuzz_wire -max_total_time=60
"""

import sys

import atheris

with atheris.instrument_imports():
    from protocol import wire
    from protocol.errors import WireError
from tests.pool.test_scheduling import MESSAGES

VALID = wire.encode(MESSAGES)


def one_input(data):
    # The decoder is compiled code and gives no coverage, so each input is also spliced into a valid frame.
    cut = data[0] % len(VALID) if data else 0
    for frame in (data, VALID[:cut] + data[1:] + VALID[cut + len(data[1:]) :]):
        try:
            wire.encode(wire.decode_to_daemon(frame))
        except WireError:
            continue


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
