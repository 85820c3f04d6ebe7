"""Containers on the user's Docker engine. Access to an engine is close to root, so this is off until permitted."""

from catalog.rules import Grammar
from catalog.toolset import Toolset
from protocol.grants import Grants
from protocol.levels import Access, Permission

SOCKETS = ("/run/docker.sock", "$XDG_RUNTIME_DIR/docker.sock", "~/.docker/run/docker.sock")
PLUGINS = "~/.docker/cli-plugins"
CONFIG = "$DOCKER_CONFIG/config.json"
COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")

docker = Toolset(
    "docker",
    markers=("Dockerfile", *COMPOSE_FILES),
    programs=("docker",),
    install="Install the Docker client: the `docker.io` or `docker-ce-cli` package.",
    grants=Grants(reads=(PLUGINS,), secret_paths=("$DOCKER_HOST", *SOCKETS, CONFIG), secret_variables=("DOCKER_HOST",)),
    permissions={Access.READ: Permission.DOCKER, Access.REMOTE: Permission.DOCKER},
)

ObjectName = Grammar("a name or an id: letters, digits and `_.-`", r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}")
ImageName = Grammar("an image, such as `postgres:16` or `example.org/team/app:1`", r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*")
Variable = Grammar("a variable's name", r"[A-Za-z_][A-Za-z0-9_.-]*")
InnerPath = Grammar("an absolute path inside the container", r"/[^\x00-\x1f]*")
User = Grammar("a user, such as `app` or `1000:1000`", r"\w[\w.-]*(?::\w[\w.-]*)?")
Since = Grammar("an age such as `10m`, or a time such as `2031-03-01T12:00:00Z`", r"\d[\w:.+-]*")
