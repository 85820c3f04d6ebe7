"""What `stockade call` leaves unloaded, so that it starts sooner."""

import subprocess
import sys


def run(code):
    subprocess.run([sys.executable, "-I", "-c", code], check=True)


def test_a_call_from_the_command_line_loads_no_library():
    run("""
import sys
before = set(sys.modules)
import os
import broker.cli.one_call
os.environ.pop("STOCKADE_HOME", None)
broker.cli.one_call.Home.current()
loaded = {name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names
assert loaded == {"broker", "protocol"}, loaded
""")
