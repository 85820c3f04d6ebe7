"""What the daemon and `stockade call` leave unloaded, so that they start sooner."""

import subprocess
import sys


def run(code):
    subprocess.run([sys.executable, "-I", "-c", code], check=True)


def test_the_daemon_loads_the_sdks_client_only_if_it_is_asked_for():
    run("""
import gc, sys
from broker.daemon.imports import quick_imports
with quick_imports():
    import broker.daemon.process
assert gc.isenabled()
assert "mcp.client" not in sys.modules
from mcp import Client
from mcp.server import MCPServer
assert "mcp.client" in sys.modules
""")


def test_a_call_from_the_command_line_loads_no_library_but_click():
    run("""
import sys
before = set(sys.modules)
import broker.cli.app, broker.cli.call
loaded = {name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names
assert loaded == {"broker", "protocol", "click"}, loaded
""")
