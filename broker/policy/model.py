"""What one agent may do."""

from enum import StrEnum

from msgspec import Struct

from protocol.levels import DEFAULT_PERMISSIONS, Level, Permission

DEFAULT_COMMANDS = (
    "basename",
    "cmp",
    "dirname",
    "echo",
    "false",
    "printf",
    "pwd",
    "seq",
    "sleep",
    "true",
    "uname",
)


class Approve(StrEnum):
    ASK = "ask"
    LOCAL = "local"
    ALL = "all"


class Policy(Struct, frozen=True, kw_only=True):
    """Defaults, the agent's section and its flags, merged. Paths are absolute, with links resolved."""

    root: str
    read_roots: tuple[str, ...] = ()
    write_roots: tuple[str, ...] = ()
    approve: Approve = Approve.ASK
    levels: frozenset[Level] = frozenset(Level)
    permissions: frozenset[Permission] = DEFAULT_PERMISSIONS
    toolsets: tuple[str, ...] = ("auto",)
    allow_hosts: tuple[str, ...] = ()
    allow_commands: tuple[str, ...] = DEFAULT_COMMANDS
    forwards: tuple[int, ...] = ()
    expose: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    host_caches: bool = False
