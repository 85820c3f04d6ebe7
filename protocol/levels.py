"""How confined a call is, what it does, and what an agent must hold to make it."""

from enum import StrEnum


class Level(StrEnum):
    READONLY = "readonly"
    DIR = "dir"
    CONTAINER = "container"


class Access(StrEnum):
    """What a call does. Approval and the MCP annotations follow from it."""

    READ = "read"
    RUN = "run"  # executes project code; may be asked for at `readonly`
    WRITE = "write"  # changes the workspace; refused at `readonly`
    REMOTE = "remote"  # acts outside the workspace


class Permission(StrEnum):
    FILE_READ = "file:read"
    FILE_WRITE = "file:write"
    SYSTEM_EXEC = "system:exec"
    NETWORK_HTTP = "network:http"
    GIT_WRITE = "git:write"
    GIT_REMOTE = "git:remote"
    GIT_FORCE = "git:force"
    PACKAGES = "packages"
    FORGE = "forge"
    DOCKER = "docker"


DEFAULT_PERMISSIONS = frozenset(Permission) - {Permission.DOCKER, Permission.GIT_FORCE}
