"""Checking a resolved compose project, and turning it into the one that is started."""

import os
from collections.abc import Collection
from typing import Any

from catalog.context import Context
from catalog.tools.docker.engine import Document
from catalog.tools.docker.mounts import Bind, checked_bind, create_sources, guards, inner_path, pins
from catalog.tools.docker.vetting import DROPPED_CAPABILITY, NO_NEW_PRIVILEGES
from protocol.errors import CallError, Denied, Invalid
from protocol.text import quoted

# Allow-lists, because each release of compose adds keys and some of them run programs on the host.
_TOP = "name version services networks volumes secrets configs"
_SERVICE = """
    attach build cap_drop command configs container_name cpu_shares cpus depends_on deploy dns dns_opt dns_search
    domainname entrypoint environment expose extra_hosts group_add healthcheck hostname image init labels links logging
    mem_limit mem_reservation memswap_limit network_mode networks pids_limit platform ports pull_policy read_only
    restart scale secrets security_opt shm_size stdin_open stop_grace_period stop_signal tmpfs tty ulimits user volumes
    working_dir
"""
_BUILD = "args context dockerfile dockerfile_inline labels network no_cache platforms pull shm_size tags target"
_UNUSED = ("develop", "profiles")


class Project:
    """`document` is what `compose config` printed. It is changed in place."""

    def __init__(self, document: Document, ctx: Context) -> None:
        self.document = document
        self.notes: list[str] = []
        self._ctx = ctx
        self._binds: dict[str, list[Bind]] = {}
        self._files: list[str] = []

    def confine(self) -> None:
        _only(self.document, _TOP, "")
        for kind, check in (
            ("volumes", self._volume),
            ("networks", self._network),
            ("secrets", self._file),
            ("configs", self._file),
            ("services", self._service),
        ):
            for name, entry in self.document.get(kind, {}).items():
                try:
                    check(name, entry)
                except CallError as error:
                    raise type(error)(f"{kind}.{name[:100]}: {error}") from None
        self._lay_guards()

    def _volume(self, name: str, volume: Document) -> None:
        _only(volume, "name driver labels external", "")
        _one_of(volume, "driver", ("local",))
        if any(label.startswith(("stockade.", "com.docker.")) for label in volume.get("labels", ())):
            raise Denied("Its labels would make it pass for another project's. Remove them.")

    def _network(self, name: str, network: Document) -> None:
        _only(network, "name driver labels external internal attachable enable_ipv6", "")
        _one_of(network, "driver", ("bridge",))

    def _file(self, name: str, entry: Document) -> None:
        _only(entry, "name file content", "")
        if "file" in entry:
            entry["file"] = checked_bind(entry["file"], "/", True, self._ctx).source
            if not os.path.isfile(entry["file"]):
                raise Invalid(f"{quoted(entry['file'])} is a folder. Name one file.")
            self._files.append(entry["file"])

    def _service(self, name: str, service: Document) -> None:
        _only(service, _SERVICE, "")
        shared = [f"service:{other}" for other in self.document["services"]]
        _one_of(service, "network_mode", ("bridge", "none", *shared))
        if any(not option.startswith("no-new-privileges") for option in service.get("security_opt", ())):
            raise Denied("`security_opt` may only hold no-new-privileges. Remove the rest.")
        service["security_opt"] = [NO_NEW_PRIVILEGES]
        service["cap_drop"] = sorted({*service.get("cap_drop", ()), DROPPED_CAPABILITY})
        _one_of(service.get("logging", {}), "driver", ("json-file", "local", "none"))
        deploy = service.get("deploy", {})
        _only(deploy, "mode replicas resources restart_policy labels", "deploy.")
        for kind, resources in deploy.get("resources", {}).items():
            _only(resources, "cpus memory pids", f"deploy.resources.{kind}.")
        for port in service.get("ports", ()):
            port["host_ip"] = "::1" if ":" in port.get("host_ip", "") else "127.0.0.1"
        _drop_unset(service, "environment")
        if "build" in service:
            self._build(service["build"])
        self._binds[name] = [bind for mount in service.get("volumes", ()) if (bind := self._mount(mount))]
        if self._binds[name] or service.get("secrets") or service.get("configs"):
            # At a restart the engine follows each source anew, and by then it could be a link to anywhere.
            policies = (service.pop("restart", "no"), deploy.pop("restart_policy", "no"))
            if policies != ("no", "no"):
                self.notes.append(f"{quoted(name)} mounts workspace files, so it is not restarted automatically.")

    def _build(self, build: Document) -> None:
        _only(build, _BUILD, "build.")
        _one_of(build, "network", ("default", "none"))
        _drop_unset(build, "args")
        read = self._ctx.confinement.read
        if not os.path.isabs(context := build.get("context", "")):
            raise Denied(f"`build.context` must be a folder in the workspace, not {quoted(context)}.")
        build["context"] = read(context, "/").target
        if "dockerfile_inline" not in build:
            build["dockerfile"] = read(build.get("dockerfile", "Dockerfile"), build["context"]).target

    def _mount(self, mount: Document) -> Bind | None:
        _only(mount, "type source target read_only bind volume tmpfs consistency", "volumes.")
        _one_of(mount, "type", ("bind", "volume", "tmpfs"))
        _only(mount.get("volume", {}), "nocopy", "volumes.volume.")
        if mount["type"] != "bind":
            if mount.get("source") and mount["source"] not in self.document.get("volumes", {}):
                raise Denied(f"The volume {quoted(mount['source'])} is not declared. Add it under `volumes`.")
            return None
        _only(mount.get("bind", {}), "create_host_path selinux", "volumes.bind.")
        return checked_bind(mount["source"], mount["target"], mount.get("read_only", False), self._ctx)

    def _lay_guards(self) -> None:
        services = self.document["services"]
        targets = {name: {inner_path(m["target"]) for m in services[name].get("volumes", ())} for name in services}
        for name, binds in self._binds.items():
            create_sources(binds)
            binds += guards(binds, targets[name], self._ctx)
        # Services start one after another, so each must be unable to move the others' sources.
        sources = [*self._files, *(bind.source for binds in self._binds.values() for bind in binds)]
        for name, binds in self._binds.items():
            others = [mount for mount in services[name].get("volumes", ()) if mount["type"] != "bind"]
            binds += pins(binds, sources, targets[name])
            if odd := next((bind for bind in binds if ":" in bind.source + bind.target), None):
                raise Invalid(f"Compose cannot mount {quoted(odd.source)}: it splits paths at `:`. Rename it.")
            services[name]["volumes"] = others + [{"type": "bind", **bind._asdict()} for bind in binds]


def _only(entry: Document, allowed: str, prefix: str) -> None:
    keys = allowed.split()
    for key in [key for key in entry if key not in keys]:
        if entry.pop(key) not in (None, False, {}, []) and not key.startswith("x-") and key not in _UNUSED:
            raise Denied(
                f"{quoted(prefix + key)} is not among the settings that are known to keep a container from the host. "
                "Remove it, or ask the user to start this project."
            )


def _one_of(entry: Document, key: str, allowed: Collection[str]) -> None:
    if key in entry and entry[key] not in allowed:
        raise Denied(f"`{key}` is {quoted(str(entry[key]))}, which can reach the host. Use: {', '.join(allowed)}.")


def _drop_unset(entry: Document, key: str) -> None:
    """A variable without a value would be filled in later, from the environment of the step that has credentials."""
    if key in entry:
        entry[key] = {name: value for name, value in entry[key].items() if value is not None}


def replaced(value: Any, old: str, new: str, *, in_keys: bool) -> Any:
    """`value` with a replacement made in every string."""
    if isinstance(value, dict):
        return {
            key.replace(old, new) if in_keys else key: replaced(item, old, new, in_keys=in_keys)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [replaced(item, old, new, in_keys=in_keys) for item in value]
    return value.replace(old, new) if isinstance(value, str) else value
