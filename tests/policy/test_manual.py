"""The configuration page's examples work, and it leaves nothing out."""

import re
from pathlib import Path

from broker.cli.flag_table import FLAGS
from broker.policy import config
from broker.policy.custom.declaration import compile_tool
from broker.policy.model import DEFAULT_COMMANDS
from broker.policy.team_files import TeamFiles
from broker.store.home import Home
from protocol.levels import Permission
from protocol.limits import Limits

PAGE = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()


def test_the_examples():
    *configs, tool, grants = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    assert TeamFiles(Home("/", "/", "/")).parse("/example", configs.pop(1).encode()).grants()
    assert all(config.parse("example", text).agents for text in configs)
    spec = compile_tool("example", tool + grants).spec
    assert spec.function(spec.args(paths=("a",), output="b")).argv == ["--key=1", "--output", "b", "--", "a"]


def test_every_flag_limit_permission_and_default_command_is_there():
    names = [*FLAGS, *Limits.__struct_fields__, *Permission, *DEFAULT_COMMANDS]
    assert [name for name in names if not re.search(f"`{name}[` ]", PAGE)] == []
