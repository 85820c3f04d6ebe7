"""Copies of the user's own git config. Only the copy for transfers keeps what could be a credential."""

import os
import re
from collections.abc import Mapping, Sequence

from sandbox.files import entries
from sandbox.git import configfile
from sandbox.git.configfile import Setting, expand
from sandbox.git.layout import within_any
from sandbox.plan.model import Exposure, View

COPIES = "/run/stockade/git"

_HARMLESS_SECTIONS = re.compile(
    r"add|advice|am|apply|author|blame|branch|checkout|clean|clone|commit|committer|core|diff|feature|fetch|filter"
    r"|format|gc|gpg|grep|hooks?|i18n|include|includeif|index|init|lfs|log|mailmap|merge|notes|pack|pretty|protocol"
    r"|pull|push|rebase|remote|rerere|revert|safe|stash|status|submodule|tag|trailer|transfer|url|user|versionsort"
    r"|worktree"
)
_SECRET_NAME = re.compile(r"token|passw|secret|apikey|api-key|auth(?!or)|sshcommand|askpass|proxy")
_SECRET_TEXT = re.compile(r"https?://[^/\s]*@|://[^/\s]*:[^/\s]*@|(token|passw\w*|secret|api_?key)=", re.IGNORECASE)
_NAMES_A_FILE = frozenset(
    {
        "core.excludesfile",
        "core.attributesfile",
        "core.hookspath",
        "init.templatedir",
        "commit.template",
        "mailmap.file",
        "blame.ignorerevsfile",
        "diff.orderfile",
        "gpg.allowedsignersfile",
    }
)
_MOST_FILES = 64
# The store would try to replace its file, which is read-only here, after every transfer.
_ONLY_GET = '!get() {{ test "$1" != get || git credential-{helper} get; }}; get'


def config_home(env: Mapping[str, str], home: str) -> str:
    return env.get("XDG_CONFIG_HOME") or f"{home}/.config"


def is_harmless(setting: Setting) -> bool:
    return bool(
        _HARMLESS_SECTIONS.fullmatch(setting.section)
        and not _SECRET_NAME.search(setting.name)
        and not _SECRET_TEXT.search(f"{setting.subsection} {setting.value}")
    )


class UserConfig:
    """Each file becomes a copy that includes the other copies, so git still decides each `includeIf`."""

    def __init__(self, env: Mapping[str, str], home: str, roots: Sequence[str], *, credentials: bool) -> None:
        self._home = home
        self._roots = roots
        self._credentials = credentials
        self._copies: dict[str, str] = {}
        self.views: list[View] = []
        self.watched: list[str] = []
        self.settings: list[Setting] = []
        """All that was kept, as the user wrote it, whatever its condition."""
        self.env = {"GIT_CONFIG_GLOBAL": f"{home}/.gitconfig"}

        if env.get("GIT_CONFIG_NOSYSTEM", "").lower() in ("1", "true", "yes", "on"):
            self.env["GIT_CONFIG_NOSYSTEM"] = "1"
        elif system := self._copy(env.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig"):
            self.env["GIT_CONFIG_SYSTEM"] = system
        xdg = f"{config_home(env, home)}/git"
        defaults = [
            Setting("core", None, name, f"{xdg}/{file}")
            for name, file in (("excludesfile", "ignore"), ("attributesfile", "attributes"))
            if not configfile.values(self.settings, f"core.{name}")
        ]
        files = [env["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in env else [f"{xdg}/config", f"{home}/.gitconfig"]
        includes = [Setting("include", None, "path", file) for file in files]
        content = self._translate([*defaults, *includes, *_from_variables(env)], home)
        self.views.append(View(f"{home}/.gitconfig", Exposure.TEXT, content=content))

    def _copy(self, path: str) -> str | None:
        """Where the sandbox finds this config file."""
        real = os.path.realpath(path)
        if within_any(real, self._roots):  # the agent can edit it, so it is no more trusted than the repository's
            return None if self._credentials else real
        self.watched += [path, real]
        if path not in self._copies and os.path.isfile(real) and len(self._copies) < _MOST_FILES:
            self._copies[path] = copy = f"{COPIES}/config-{len(self._copies)}"
            content = self._translate(configfile.load(real), os.path.dirname(path))
            self.views.append(View(copy, Exposure.TEXT, content=content))
        return self._copies.get(path)

    def _translate(self, settings: Sequence[Setting], folder: str) -> bytes:
        kept = []
        for setting in settings:
            if not (self._credentials or is_harmless(setting)):
                continue
            self.settings.append(setting)
            value = setting.value or ""
            if setting.is_include:
                if not (copy := self._copy(expand(value, self._home, folder))):
                    continue
                condition = setting.subsection and re.sub(
                    r"^(gitdir(?:/i)?:)\./", lambda match: f"{match[1]}{folder}/", setting.subsection
                )
                setting = setting._replace(subsection=condition, value=copy)
            elif setting.key in _NAMES_A_FILE and value.startswith(("/", "~/")):
                setting = setting._replace(value=self._show(setting.key, expand(value, self._home, "/")))
            elif setting.key == "credential.helper" and value.split()[:1] == ["store"]:
                setting = setting._replace(value=_ONLY_GET.format(helper=value))
            kept.append(setting)
        return configfile.render(kept)

    def _show(self, key: str, path: str) -> str:
        real = os.path.realpath(path)
        if within_any(real, self._roots):
            return real
        self.watched += [path, real]
        if not (os.path.isfile(real) or os.path.isdir(real)) or within_any(self._home, [real]):
            return "/dev/null"
        # Hooks find their neighbours by their own path, so a folder keeps its place.
        shown = real if os.path.isdir(real) else f"{COPIES}/{key}-{len(self.views)}"
        self.views.append(View(shown, Exposure.READ, source=real))
        if key == "core.hookspath":  # dotfile managers link each hook
            for target in (os.path.realpath(entry.path) for entry in entries(real) if entry.is_symlink()):
                if os.path.isfile(target) and not within_any(target, [real, *self._roots]):
                    self.views.append(View(target, Exposure.READ))
        return shown


def _from_variables(env: Mapping[str, str]) -> list[Setting]:
    count = env.get("GIT_CONFIG_COUNT", "")
    settings = []
    for number in range(min(int(count), len(env)) if count.isdecimal() else 0):
        if key := re.fullmatch(r"([\w-]+)(?:\.(.*))?\.([\w-]+)", env.get(f"GIT_CONFIG_KEY_{number}", "")):
            settings.append(Setting(key[1].lower(), key[2], key[3].lower(), env.get(f"GIT_CONFIG_VALUE_{number}", "")))
    return settings
