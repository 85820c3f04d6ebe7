"""Desktop notifications, on a session bus of the test's own."""

import contextlib
import subprocess

import pytest
from jeepney import MessageType, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

from tests.harness import PATIENCE, write_tree

BUS = """<busconfig><listen>unix:path={path}</listen><auth>EXTERNAL</auth>
<policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""


@pytest.fixture
def bus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bus")
    (folder / "conf").write_text(BUS.format(path=folder / "socket"))
    command = ["dbus-daemon", f"--config-file={folder}/conf", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.terminate()


def test_a_waiting_question_is_announced_as_text_in_place_of_the_last(own_daemon, root, tmp_path, bus):
    def notification():
        while (message := desktop.receive(timeout=PATIENCE)).header.message_type is not MessageType.method_call:
            pass
        desktop.send(new_method_return(message, "u", (7,)))
        return message.body[1], message.body[4]

    name = "<a href='x'>&\u202eb"
    (write_tree(tmp_path / "bin", {name: "#!/bin/sh\n"}) / name).chmod(0o755)
    own_daemon.env["DBUS_SESSION_BUS_ADDRESS"] = bus
    with contextlib.closing(open_dbus_connection(bus)) as desktop:
        desktop.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
        agent = own_daemon.connect(root, approve="local")
        assert agent.call("Exec", command=f"{tmp_path}/bin/{name}").status == "approval_required"
        replaced, body = notification()
        assert replaced == 0 and "&lt;a href='x'&gt;&amp;\\u202eb" in body and str(root) in body
        agent.call("PythonRun", code="open('.envrc', 'w').write('x')")
        replaced, body = notification()
        assert replaced == 7 and ".envrc" in body
