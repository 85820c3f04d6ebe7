"""Checks on what already exists in the engine: a harmless name can stand for a door to the host."""

import os
import re

from catalog.context import Context
from catalog.tools.docker.engine import Document, Engine
from catalog.tools.docker.mounts import MASK, checked_bind, guards, inner_path
from protocol.errors import Denied, Invalid
from protocol.text import quoted

ROOT_LABEL = "stockade.root"
PROJECT_LABEL = "com.docker.compose.project"
NO_NEW_PRIVILEGES = "no-new-privileges:true"
DROPPED_CAPABILITY = "MKNOD"  # a device node made in a mounted folder would work on the host

_PRIVILEGES = ("Privileged", "CapAdd", "Devices", "DeviceRequests", "DeviceCgroupRules", "VolumesFrom", "CgroupParent")
_NAMESPACES = ("PidMode", "IpcMode", "UTSMode", "UsernsMode", "NetworkMode")


def project_name(folder: str, ctx: Context) -> str:
    """Compose's own default at the root. A file's `name` is not obeyed: it could claim another project's volumes."""
    root = ctx.workspace.root
    parts = [os.path.basename(root), *([] if folder == root else os.path.relpath(folder, root).split("/"))]
    return "--".join(re.sub(r"[^a-z0-9_-]", "", part.lower()).lstrip("_-") or "x" for part in parts)


def _plain(name: str) -> str:
    """Where the engine expects a name, it takes `container:x` for a namespace to join and `/x` for a host folder."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise Denied(f"{quoted(name)} is not a plain name for a volume or a network. Use letters, digits and `_.-`.")
    return name


def check_volume(name: str, engine: Engine, *, anonymous_too: bool = False) -> bool:
    """Refuse a volume that leads to a host folder, or holds another project's data. Returns whether it exists."""
    volume = engine.find("volumes", _plain(name))
    if volume is None:
        return False
    if volume["Driver"] != "local" or volume.get("Options"):
        raise Denied(f"The volume {quoted(name)} has a driver or options, which can reach the host. Use another name.")
    labels, root = volume.get("Labels") or {}, engine.ctx.workspace.root
    project = project_name(root, engine.ctx)
    if not (
        labels.get(ROOT_LABEL) == root
        or f"{labels.get(PROJECT_LABEL)}--".startswith(f"{project}--")
        or (anonymous_too and re.fullmatch(r"[0-9a-f]{64}", name))
    ):
        raise Denied(f"The volume {quoted(name)} was not made for this workspace. Use another name.")
    return True


def check_network(name: str, engine: Engine) -> None:
    network = engine.find("networks", _plain(name))
    if name == "host" or (network is not None and network["Driver"] not in ("bridge", "null")):
        raise Denied(f"The network {quoted(name)} is the host's, or joins it. Use a bridge network and publish ports.")


def check_container(name: str, engine: Engine) -> str:
    """Refuse a container that DockerRun would not have started. Returns its id, which cannot be reassigned."""
    container = engine.find("containers", name)
    if container is None:
        raise Invalid(f"There is no container {quoted(name)}. DockerPs lists them.")
    try:
        # Compose's `network_mode: service:x` gives a container another one's network, which is then the one judged.
        kind, _, other = container["HostConfig"].get("NetworkMode", "").partition(":")
        owner = (kind == "container" and engine.find("containers", other)) or container
        _check_settings({**container["HostConfig"], "NetworkMode": owner["HostConfig"].get("NetworkMode")}, engine)
        for network in owner["NetworkSettings"].get("Networks") or ():
            check_network(network, engine)
        _check_mounts(container, engine)
    except (Denied, Invalid) as error:
        raise Denied(
            f"The container {quoted(name)} reaches more than this agent may, so nothing is run in it. {error} "
            "Start a new one with DockerRun or ComposeUp."
        ) from None
    return str(container["Id"])


def _check_settings(settings: Document, engine: Engine) -> None:
    found = [key for key in _PRIVILEGES if settings.get(key)]
    found += [key for key in _NAMESPACES if re.match(r"host$|container:", settings.get(key) or "")]
    if any(not option.startswith("no-new-privileges") for option in settings.get("SecurityOpt") or ()):
        found.append("SecurityOpt")
    found += [key for key in ("MaskedPaths", "ReadonlyPaths") if settings.get(key) == []]
    # Under cgroup v1 every container shares the host's cgroup namespace.
    if settings.get("CgroupnsMode") == "host" and engine.request("GET", "/info").get("CgroupVersion") == "2":
        found.append("CgroupnsMode")
    if found:
        raise Denied(f"It has privileges, devices or shared namespaces: {', '.join(found)}.")


def _check_mounts(container: Document, engine: Engine) -> None:
    binds, targets = [], set(container["HostConfig"].get("Tmpfs") or ())
    for mount in container.get("Mounts") or ():
        source, target, read_only = mount.get("Source", ""), inner_path(mount["Destination"]), not mount["RW"]
        targets.add(target)
        if mount["Type"] == "volume":
            check_volume(mount["Name"], engine, anonymous_too=True)
        elif mount["Type"] != "tmpfs" and source != MASK:
            binds.append(checked_bind(source, target, read_only, engine.ctx))
            if binds[-1].source != os.path.normpath(source):
                raise Denied(f"It mounts {quoted(source)} through a link, which may have led elsewhere when it began.")
    if lacking := guards(binds, targets, engine.ctx):
        fault = "shows a hidden file" if lacking[0].source == MASK else "can write a protected path"
        raise Denied(f"It {fault} at {quoted(lacking[0].target)}.")
