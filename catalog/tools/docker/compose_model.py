"""Checking a resolved compose project, and turning it into the one that is started."""

import os
import re
from collections.abc import Collection
from typing import Any

from catalog.tools.docker.engine import Document, Engine
from catalog.tools.docker.mounts import Bind, checked_bind, create_sources, guards, inner_path, pins
from catalog.tools.docker.vetting import DROPPED_CAPABILITY, NO_NEW_PRIVILEGES
from protocol.errors import CallError, Denied, Invalid
from protocol.text import quoted

# Allow-lists by place, because each release of compose adds keys and some of them run programs on the host.
# `*` stands for names of the user's choice. A list's items have the list's place. No other place may have keys.
_SERVICE = {
    "": """
        attach build cap_drop command configs container_name cpu_shares cpus depends_on deploy dns dns_opt dns_search
        domainname entrypoint environment expose extra_hosts group_add healthcheck hostname image init labels links
        logging mem_limit mem_reservation memswap_limit network_mode networks pids_limit platform ports pull_policy
        read_only restart scale secrets security_opt shm_size stdin_open stop_grace_period stop_signal tmpfs tty ulimits
        user volumes working_dir
    """,
    ".build": "args context dockerfile dockerfile_inline labels network no_cache platforms pull shm_size tags target",
    ".depends_on.*": "condition required restart",
    ".deploy": "mode replicas resources restart_policy labels",
    ".deploy.resources": "limits reservations",
    ".deploy.resources.limits": "cpus memory pids",
    ".deploy.resources.reservations": "cpus memory pids",
    ".deploy.restart_policy": "condition delay max_attempts window",
    ".healthcheck": "disable interval retries start_interval start_period test timeout",
    ".logging": "driver options",
    ".logging.options": "compress env env-regex labels labels-regex max-buffer-size max-file max-size mode tag",
    ".networks.*": "aliases gw_priority interface_name ipv4_address ipv6_address link_local_ips mac_address priority",
    ".ports": "app_protocol host_ip mode name protocol published target",
    ".ulimits.*": "hard soft",
    ".volumes": "type source target read_only bind volume tmpfs consistency",
    ".volumes.bind": "create_host_path selinux",
    ".volumes.tmpfs": "mode size",
    ".volumes.volume": "nocopy",
    **dict.fromkeys((".configs", ".secrets"), "source target uid gid mode"),
    **dict.fromkeys((".build.args", ".build.labels", ".depends_on", ".deploy.labels", ".environment"), "*"),
    **dict.fromkeys((".extra_hosts", ".labels", ".networks", ".ulimits"), "*"),
}
_KEYS = {
    "": "name version services networks volumes secrets configs",
    ".networks.*": "name driver labels external internal attachable enable_ipv4 enable_ipv6",
    ".volumes.*": "name driver labels external",
    **dict.fromkeys((".configs.*", ".secrets.*"), "name file content"),
    **dict.fromkeys((".configs", ".networks", ".secrets", ".services", ".volumes"), "*"),
    **dict.fromkeys((".networks.*.labels", ".volumes.*.labels"), "*"),
    **{f".services.*{place}": keys for place, keys in _SERVICE.items()},
}
_SPENT = ("develop", "label_file", "profiles")
"""`config` has applied the last two, and only `watch` reads the first."""
_SHORT_MOUNT = b'{"services": {"a": {"image": "a", "volumes": ["/a:/a"]}}}'


class Project:
    """`document` is what `compose config` printed. It is changed in place."""

    def __init__(self, document: Document, engine: Engine) -> None:
        self.document = document
        self.notes: list[str] = []
        self._engine, self._ctx = engine, engine.ctx
        self._binds: dict[str, list[Bind]] = {}
        self._files: list[str] = []

    def confine(self) -> None:
        for service in self.document.setdefault("services", {}).values():
            for key in _SPENT:
                service.pop(key, None)
        _check_keys(self.document, "", "")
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
        _one_of(volume, "driver", ("local",))
        if any(label.startswith(("stockade.", "com.docker.")) for label in volume.get("labels", ())):
            raise Denied("Its labels would make it pass for another project's. Remove them.")

    def _network(self, name: str, network: Document) -> None:
        _one_of(network, "driver", ("bridge",))

    def _file(self, name: str, entry: Document) -> None:
        if "file" in entry:
            entry["file"] = checked_bind(entry["file"], "/", True, self._ctx).source
            if not os.path.isfile(entry["file"]):
                raise Invalid(f"{quoted(entry['file'])} is a folder. Name one file.")
            self._files.append(entry["file"])

    def _service(self, name: str, service: Document) -> None:
        # Compose prints an optional dependency whose profile is off, but not the service that it names.
        for other, how in list(service.get("depends_on", {}).items()):
            if other not in self.document["services"] and not how.get("required"):
                del service["depends_on"][other]
        shared = [f"service:{other}" for other in self.document["services"]]
        _one_of(service, "network_mode", ("bridge", "none", *shared))
        if any(not re.fullmatch("no-new-privileges([:=]true)?", option) for option in service.get("security_opt", ())):
            raise Denied("`security_opt` may only hold no-new-privileges. Remove the rest.")
        service["security_opt"] = [NO_NEW_PRIVILEGES]
        service["cap_drop"] = sorted({*service.get("cap_drop", ()), DROPPED_CAPABILITY})
        _one_of(service.get("logging", {}), "driver", ("json-file", "local", "none"))
        deploy = service.get("deploy", {})
        for port in service.get("ports", ()):
            if not port.get("host_ip", "").startswith("127."):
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
        _one_of(build, "network", ("default", "none"))
        _drop_unset(build, "args")
        read = self._ctx.confinement.read
        if not os.path.isabs(context := build.get("context", "")):
            raise Denied(f"`build.context` must be a folder in the workspace, not {quoted(context)}.")
        build["context"] = read(context, "/").target
        if "dockerfile_inline" not in build:
            build["dockerfile"] = read(build.get("dockerfile", "Dockerfile"), build["context"]).target

    def _mount(self, mount: Document) -> Bind | None:
        _one_of(mount, "type", ("bind", "volume", "tmpfs"))
        if mount["type"] != "bind":
            if mount.get("source") and mount["source"] not in self.document.get("volumes", {}):
                raise Denied(f"The volume {quoted(mount['source'])} is not declared. Add it under `volumes`.")
            return None
        bind = checked_bind(mount["source"], mount["target"], mount.get("read_only", False), self._ctx)
        if "bind" in mount and not os.path.exists(bind.source) and not self._creates_source(mount["bind"]):
            raise Invalid(f"{quoted(mount['source'])} does not exist, and `create_host_path` is off. Create it first.")
        if mount.get("bind", {}).get("selinux"):  # the engine changes the files' labels
            self._ctx.confinement.write(mount["source"], "/")
        mount |= bind._asdict()
        return bind

    def _creates_source(self, options: Document) -> bool:
        """Compose leaves out the default, which differs between releases. The short syntax shows which it is."""
        if "create_host_path" in options:
            return bool(options["create_host_path"])
        argv = ["--project-name=a", "--file=-", "config"]
        return b"create_host_path" not in self._engine.compose(argv, stdin=_SHORT_MOUNT, capture=True).output

    def _lay_guards(self) -> None:
        services = self.document["services"]
        targets = {name: {inner_path(m["target"]) for m in services[name].get("volumes", ())} for name in services}
        own = {name: len(binds) for name, binds in self._binds.items()}
        for name, binds in self._binds.items():
            create_sources(binds)
            binds += guards(binds, targets[name], self._ctx)
        # Services start one after another, so each must be unable to move the others' sources.
        sources = [*self._files, *(bind.source for binds in self._binds.values() for bind in binds)]
        for name, binds in self._binds.items():
            binds += pins(binds, sources, targets[name])
            if odd := next((bind for bind in binds if ":" in bind.source + bind.target), None):
                raise Invalid(f"Compose cannot mount {quoted(odd.source)}: it splits paths at `:`. Rename it.")
            added = [{"type": "bind", **bind._asdict()} for bind in binds[own[name] :]]
            services[name].setdefault("volumes", []).extend(added)


def _check_keys(value: Any, place: str, name: str) -> None:
    """Refuse the first key that `_KEYS` lacks. Compose prints some empty ones, such as `ipam`, by itself."""
    if isinstance(value, list):
        for item in value:
            _check_keys(item, place, name)
    elif isinstance(value, dict):
        allowed = _KEYS.get(place, "").split()
        for key, item in value.items():
            if allowed == ["*"] or key in allowed:
                _check_keys(item, f"{place}.{'*' if allowed == ['*'] else key}", f"{name}{key[:100]}.")
            elif item not in (None, {}, []):
                raise Denied(
                    f"{quoted(name + key)} is not among the settings that are known to keep a container from the host. "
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
