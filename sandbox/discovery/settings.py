"""The user's package-manager settings inside a sandbox: their mirrors and local folders, without their secrets.

Their logins and authorities go to the proxy.
Only the user's own files and environment are believed. A file that an agent can write names nothing.
"""

import contextlib
import os
import re
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import unquote, urlsplit

from protocol.limits import MIB
from protocol.servers import BUNDLE, Login, Servers
from protocol.workspace import is_within
from sandbox.discovery import logins
from sandbox.discovery.authorities import NO_TRUST, trust_for
from sandbox.discovery.settings_formats import Unreadable, rewrite
from sandbox.plan.environment import BUNDLER_LOGIN, is_secret
from sandbox.plan.model import Additions, Exposure, Request, View
from sandbox.plan.templates import expand

_SECRET_KEY = re.compile(
    r"token|passw|passphrase|secret|credential(?!.provider)|(^|[:_.-])(_?auth|key|keyfile|otp|pass)$|api.?key|access.?key"
    rf"|private.?key|authident|client.?cert|httpskey|{BUNDLER_LOGIN}",
    re.IGNORECASE,
)
_USELESS_KEY = re.compile(
    r"(https?.?|no.?|all.?)?proxy|cache(.?dir|.?folder)?|store.?dir|log(s.dir|.file)?|keyring.provider"
    r"|localRepository|GO(MOD)?CACHE",
    re.IGNORECASE,
)
"""These point at what no sandbox has. Without them, programs use Stockade's proxy and caches."""
_PATH_KEY = re.compile(
    r"(find.links|index(.url)?|url|constraints?|overrides?|cert|ca.?file(path)?|cainfo|ca.(certs|bundle)|cert.file"
    r"|nodedir|directory|local.registry|GOPROXY)$",
    re.IGNORECASE,
)
_AUTHORITIES_KEY = re.compile(r"cert|(https)?ca.?file(path)?|.*cainfo|PIP_CERT|npm_config_cafile", re.IGNORECASE)
_URL = re.compile(r"\b(?:https?|file)://(?:[^/\s]*@)?[^\s\"',|]+", re.IGNORECASE)
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_QUERY = re.compile(r"\?[^\s\"']*(?:token|key|sig|auth|secret|passw)[^\s\"']*", re.IGNORECASE)
_REFERENCE = re.compile(r"\$\{(\w+)(?:\?|(:?)-([^${}]*))?\}")
"""npm's `${NAME}` and `${NAME?}`, and the `${NAME-default}` and `${NAME:-default}` of pnpm and Yarn."""
_KERNEL_AND_SOCKETS = ("/proc", "/sys", "/dev", "/run", "/var/run", "/tmp", "/etc")


def additions(request: Request) -> Additions:
    found = _Findings(request)
    for template in request.grants.settings:
        if path := expand(template, found.caller_env):
            found.add_file(path)
    for name, value in request.env:
        if any(fnmatchcase(name.upper(), pattern.upper()) for pattern in request.grants.mirror_variables):
            found.add_variable(name, value)
    trust = trust_for(request.authority, found.caller_env, found.authorities) if request.authority else NO_TRUST
    return Additions(
        views=(*found.views.values(), *trust.views),
        env=(*found.env.items(), *trust.env),
        hosts=tuple(dict.fromkeys(found.hosts)),
        watched=tuple(dict.fromkeys(found.watched)),
        servers=Servers(found.all_logins(), trust.certificates, tuple(found.unverified)),
    )


class _Findings:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.caller_env = dict(request.env)
        self.home = os.path.realpath(self.caller_env.get("HOME") or os.path.expanduser("~"))
        self.views: dict[str, View] = {}
        self.env: dict[str, str] = {}
        self.hosts: list[str] = []
        self.watched: list[str] = []
        self.authorities: dict[str, bool] = {}
        self.unverified: list[str] = []
        self._logins: list[Login] = []
        self._urls: list[str] = []
        self._given: dict[str, dict[str, str]] = {}
        """The settings of each file or variable, with references filled in."""

    def add_variable(self, name: str, value: str) -> None:
        public = self._visit(name, name, value)
        if name.endswith("_HOST") and public:  # pip's trusted hosts
            self._note_places(name, " ".join(f"https://{host}" for host in public.split()))
        if public is not None and name not in self.request.pass_env:
            self.env[name] = public

    def all_logins(self) -> tuple[Login, ...]:
        """Those that count for more come later."""
        found: list[Login] = []
        netrc = expand("$NETRC", self.caller_env) or f"{self.home}/.netrc"
        if self._urls and not self._agent_can_change(netrc):
            self.watched.append(netrc)
            found += logins.in_netrc(netrc, self._urls)
        for source, given in self._given.items():
            found += logins.in_npm_settings(source, given, self._urls)
        return tuple(dict.fromkeys([*found, *self._logins]))

    def add_file(self, path: str) -> None:
        if self._agent_can_change(path):
            return
        self.watched += [path, os.path.realpath(path)]
        known = len(self.hosts)
        try:
            if not os.path.isfile(path) or os.path.getsize(path) > MIB:
                return
            with open(path, "rb") as file:
                content = file.read()
            content = rewrite(path, content, partial(self._visit, path))
        except OSError:
            return
        except Unreadable:
            content = b""
        if self._given.get(path, {}).get("strict-ssl") == "false":
            self.unverified += [*self.hosts[known:], "registry.npmjs.org:443"]
        # Always a copy: `npm login` writes in place, and a mounted original would show the new token at once.
        shown = path if is_within(path, self.caller_env.get("HOME") or self.home) else os.path.realpath(path)
        self.views[shown] = View(shown, Exposure.TEXT, content=content)

    def _visit(self, source: str, key: str, value: str) -> str | None:
        """The value as a sandbox may see it."""
        key = _REFERENCE.sub(self._value_of, key.removeprefix("--"))  # pip takes an option's dashes too
        if _USELESS_KEY.fullmatch(key):
            return None
        # Filled in here, so that a token's variable need not be in the sandbox, where a project's file could name it.
        resolved = _REFERENCE.sub(self._value_of, value)
        self._given.setdefault(source, {})[key] = bare = resolved.strip("\"'")
        named = _REFERENCE.fullmatch(value.strip("\"'"))
        if _SECRET_KEY.search(key) and named and named[1] in self.request.pass_env:
            return value
        if _SECRET_KEY.search(key) and value.lower() not in ("true", "false"):
            return None
        self._note_places(key, _USER_INFO.sub("", resolved))
        self._logins += (login for url in _URL.findall(resolved) for login in logins.in_url(source, url))
        if re.fullmatch(r"(PIP_)?trusted.host", key, re.IGNORECASE):
            self.unverified += bare.split()
        path = expand(bare, self.caller_env) if self.request.authority and _AUTHORITIES_KEY.fullmatch(key) else None
        if path and os.path.isfile(path):
            # Behind a proxy, pnpm parses its `cafile` anew for each package. Node parses its extras once.
            self.authorities[path] = key == "cafile" or self.authorities.get(path, False)
            return None if key == "cafile" else BUNDLE
        if _URL.match(bare):  # the variable that holds a registry is withheld if it has a login too
            value = _REFERENCE.sub(self._public_value_of, value)
        public = _SECRET_QUERY.sub("", _USER_INFO.sub("", value))
        return None if is_secret("VALUE", public) else public

    def _value_of(self, reference: re.Match[str]) -> str:
        name, if_empty, default = reference.groups("")
        return self.caller_env.get(name, default) or (default if if_empty else "")

    def _public_value_of(self, reference: re.Match[str]) -> str:
        value = _USER_INFO.sub("", self._value_of(reference))
        return value if _URL.match(value) and not is_secret(reference[1], value) else reference[0]

    def _note_places(self, key: str, value: str) -> None:
        paths = []
        for url in _URL.findall(value):
            if url.lower().startswith("file:"):
                with contextlib.suppress(ValueError):
                    paths.append(unquote(urlsplit(url).path))
            elif host := logins.host_of(url):
                self.hosts.append(host)
                self._urls.append(url)
        if _PATH_KEY.search(key):
            for word in dict.fromkeys([*paths, value.strip("\"'"), *re.split(r"[\s,]+", value)]):
                self._show(self.home + word[1:] if word.startswith("~/") else word)

    def _show(self, path: str) -> None:
        if not path.startswith("/") or "\0" in path or not os.path.exists(path):
            return
        path, real = os.path.normpath(path), os.path.realpath(path)
        wide = (self.home, *_KERNEL_AND_SOCKETS, *self.request.private)
        if (
            self._agent_can_change(path)
            or any(is_within(folder, real) for folder in wide)
            or any(is_within(real, folder) for folder in ("/proc", "/sys", "/dev", *self.request.private))
            or not (os.path.isdir(real) or os.path.isfile(real))
        ):
            return
        self.views.setdefault(path, View(path, Exposure.READ, source=None if real == path else real))
        self.watched.append(path)
        # A static index's pages link to files in a folder beside it.
        if os.path.basename(path) == "simple":
            for sibling in ("packages", "files", "wheels"):
                self._show(f"{os.path.dirname(path)}/{sibling}")

    def _agent_can_change(self, path: str) -> bool:
        """Whether the path, or a link on the way to it, lies in a folder that the agent writes."""
        roots = self.request.workspace.writable_roots
        path = os.path.normpath(path)
        while path.strip("/"):
            if any(is_within(os.path.realpath(path), root) for root in roots):
                return True
            path = os.path.dirname(path)
        return False
