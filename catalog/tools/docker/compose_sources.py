"""The files that compose would read to resolve a project. Its output no longer names them, so they are found first."""

import os
from typing import Any

from catalog.confinement import locate
from catalog.context import Context
from catalog.tools.docker import COMPOSE_FILES
from protocol.errors import Denied, Invalid
from protocol.limits import MIB
from protocol.text import quoted
from protocol.workspace import PLACEHOLDER_MARK

_OVERRIDES = [f"{stem}.override.{extension}" for stem in ("compose", "docker-compose") for extension in ("yml", "yaml")]


def default_files(folder: str) -> list[str]:
    """The folder's compose file and its override, as compose picks them."""
    bases, overrides = (
        [path for name in names if os.path.lexists(path := f"{folder}/{name}")] for names in (COMPOSE_FILES, _OVERRIDES)
    )
    if not bases:
        raise Invalid(f"{quoted(folder)} has no compose.yaml. Name its folder in `path`, or the file in `files`.")
    return [bases[0], *overrides[:1]]


def has_real_values(path: str) -> bool:
    """Not if this sandbox has placeholders there: a database's volume would keep one as its password."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return PLACEHOLDER_MARK.encode() not in file.read(MIB)


class Sources:
    """Follows `include` and `extends`, and refuses any file that the agent could not read itself."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._seen: set[tuple[str, str]] = set()

    def check_project(self, files: list[str], folder: str) -> None:
        if not self._ctx.confinement.contains(locate(".env", folder).target):
            raise Denied(f"The `.env` in {quoted(folder)} links to a place outside the workspace. Remove the link.")
        for file in files:
            self._check_file(file, folder)

    def _check_file(self, file: str, folder: str) -> None:
        if (file, folder) in self._seen:
            return
        self._seen.add((file, folder))
        for document in self._load(file):
            for entry in _items(document.get("include")):
                self._check_include(entry if isinstance(entry, dict) else {"path": entry}, folder)
            services = document.get("services")
            for service in services.values() if isinstance(services, dict) else ():
                if isinstance(service, dict):
                    self._check_service(service, folder)

    def _check_include(self, entry: dict[str, Any], folder: str) -> None:
        files = [self._path(path, folder, "include") for path in _items(entry.get("path"))]
        for path in _items(entry.get("env_file")):
            self._check_variables(path, folder, "include.env_file")
        if files:
            inner = entry.get("project_directory") or os.path.dirname(files[0])
            self.check_project(files, self._path(inner, folder, "include.project_directory"))

    def _check_service(self, service: dict[str, Any], folder: str) -> None:
        for key in ("env_file", "label_file"):
            for entry in _items(service.get(key)):
                self._check_variables(entry.get("path") if isinstance(entry, dict) else entry, folder, key)
        if isinstance(extends := service.get("extends"), dict) and "file" in extends:
            file = self._path(extends["file"], folder, "extends.file")
            self._check_file(file, os.path.dirname(file))

    def _check_variables(self, path: Any, folder: str, key: str) -> None:
        path = self._path(path, folder, key)
        target = locate(path, folder).target
        if not (self._ctx.confinement.contains(target) and has_real_values(target)):
            self._ctx.confinement.read(path, folder)

    def _path(self, path: Any, folder: str, key: str) -> str:
        if not isinstance(path, str) or "$" in path or ":" in path or path.startswith("~"):
            raise Denied(f"`{key}` must be a plain path in the workspace, not {quoted(str(path))}.")
        # Compose drops `..` before it follows links.
        return os.path.normpath(os.path.join(folder, path))

    def _load(self, file: str) -> list[dict[str, Any]]:
        import yaml

        class Loader(yaml.SafeLoader):
            pass

        def untagged(loader: Loader, tag: str, node: yaml.Node) -> Any:
            if isinstance(node, yaml.MappingNode):
                return loader.construct_mapping(node, deep=True)
            return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value

        Loader.add_multi_constructor("!", untagged)  # compose's !reset and !override
        target = self._ctx.confinement.read(file, "/").target
        if not os.path.isfile(target) or os.path.getsize(target) > 4 * MIB:
            raise Invalid(f"{quoted(file)} is missing, or is not a compose file. Check the path.")
        try:
            with open(target, "rb") as stream:
                return [document for document in yaml.load_all(stream, Loader) if isinstance(document, dict)]
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise Invalid(f"{quoted(file)} is not valid YAML: {error}") from None


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
