"""uv run --with atheris python -m tests.network.fuzz_proxy -max_total_time=60"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["broker.egress"]):
    from tests.network.properties import SAMPLES, check_any_input

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(SAMPLES):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([*sys.argv, corpus], lambda data: check_any_input(data) and None)
        atheris.Fuzz()
