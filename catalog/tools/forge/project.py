"""Which repository and branch a call is about.

Git is only asked to read config and HEAD. Neither runs anything that a repository can name.
"""

import re
from functools import cached_property
from typing import NamedTuple

from catalog.context import Context
from catalog.tools.forge.forges import GITHUB, Forge
from protocol.errors import Denied, Invalid
from protocol.text import quoted

_SLUG = r"\w[\w.-]*(?:/(?!\.\.?(?:/|$))[\w.-]+)+"
_WEB_URL = re.compile(rf"https?://(?:[^/]*@)?([\w.:-]+)/({_SLUG})", re.ASCII)
_SSH_URL = re.compile(rf"(?:(?:ssh|git|git\+ssh)://)?(?:[^/@]*@)?([\w.-]+)(?::\d+/|[:/]/?)({_SLUG})", re.ASCII)
_USUAL_REMOTES = ("upstream", "github", "gitlab", "origin")
_CHECKED_OUT_REQUEST = re.compile(r"refs/(?:pull|merge-requests)/(\d+)/head")


class Repository(NamedTuple):
    host: str
    slug: str

    @property
    def host_name(self) -> str:
        return self.host.partition(":")[0]

    @property
    def url(self) -> str:
        """Without the port, which versions of glab treat differently. The copied config supplies it."""
        return f"https://{self.host_name}/{self.slug}"


class Project:
    def __init__(self, forge: Forge, hosts: tuple[str, ...], ctx: Context, named: str | None) -> None:
        self._forge = forge
        self._hosts = hosts
        self._ctx = ctx
        self.base = self._named(named) if named else self._from_remotes()

    @cached_property
    def branch(self) -> str:
        if name := self._git("branch", "--show-current").strip():
            return name
        raise Invalid("No branch is checked out here. Name the branch or the number.")

    @cached_property
    def head(self) -> Repository:
        """Where the current branch is pushed: a fork, or the repository itself."""
        section = f"branch.{self.branch}"
        keys = (f"{section}.pushremote", "remote.pushdefault", f"{section}.remote")
        found = [self._remotes.get(name) for name in (*(self._config.get(key, "") for key in keys), "origin")]
        related = self.base in self._remotes.values()
        return next((remote for remote in found if related and remote and remote.host == self.base.host), self.base)

    @property
    def qualified_branch(self) -> str:
        """As GitHub names a branch that may be in a fork."""
        return self.branch if self.head == self.base else f"{self.head.slug.partition('/')[0]}:{self.branch}"

    @property
    def current_request(self) -> str:
        """What selects the pull or merge request of the current branch."""
        checked_out = _CHECKED_OUT_REQUEST.fullmatch(self._config.get(f"branch.{self.branch}.merge", ""))
        return checked_out[1] if checked_out else self.qualified_branch

    @property
    def fetched_default(self) -> str:
        """The repository's default branch as git last saw it, if it did."""
        name = next((name for name, remote in self._remotes.items() if remote == self.base), "")
        return self._git("symbolic-ref", f"refs/remotes/{name}/HEAD").strip().removeprefix(f"refs/remotes/{name}/")

    def _git(self, *argv: str) -> str:
        if not self._ctx.which("git"):
            return ""
        finished = self._ctx.run(argv, program="git", capture=True)
        return finished.text if finished.exit_code == 0 else ""

    @cached_property
    def _config(self) -> dict[str, str]:
        entries = self._git("config", "--null", "--get-regexp", r"^(remote|branch)\.").split("\0")
        return {key: value for key, _, value in (entry.partition("\n") for entry in entries)}

    @cached_property
    def _remotes(self) -> dict[str, Repository]:
        """Those on a host that the user is signed in to. `git remote` has applied any `insteadOf`."""
        listed = re.findall(r"^(\S+)\t(\S+) \(fetch\)", self._git("remote", "--verbose"), re.MULTILINE)
        return {name: found for name, url in listed if (found := parse_remote(url, self._hosts))}

    def _from_remotes(self) -> Repository:
        for name, remote in self._remotes.items():  # what `gh repo set-default` chose
            choice = self._config.get(f"remote.{name}.{self._forge.program}-resolved", "")
            if choice == "base" or re.fullmatch(_SLUG, choice):
                return remote if choice == "base" else self._checked(Repository(remote.host, choice))
        for name in (*_USUAL_REMOTES, *self._remotes):
            if name in self._remotes:
                return self._checked(self._remotes[name])
        raise Invalid(f"No git remote here is on {' or '.join(self._hosts)}. Pass `repo` as OWNER/NAME.")

    def _named(self, text: str) -> Repository:
        first, _, rest = text.partition("/")
        if first.lower() in self._hosts and "/" in rest:
            return self._checked(Repository(first.lower(), rest))
        if ":" in first or (self._forge is GITHUB and "/" in rest):
            raise Denied(
                f"The user is not signed in to {quoted(first)}, so no token is sent there. "
                f"Known hosts: {', '.join(self._hosts)}."
            )
        return Repository(self._hosts[0], text)

    def _checked(self, repository: Repository) -> Repository:
        if self._forge is GITHUB and repository.slug.count("/") != 1:
            raise Invalid(f"{quoted(repository.slug)} is not a GitHub repository. Pass `repo` as OWNER/NAME.")
        return repository


def remote_hosts(ctx: Context) -> list[str]:
    """Of all git remotes, whether the user is signed in there or not."""
    urls = re.findall(r"\t(\S+) \(fetch\)", ctx.run(("remote", "--verbose"), program="git", capture=True).text)
    found = (_WEB_URL.match(url) or _SSH_URL.match(url) for url in urls)
    return list(dict.fromkeys(match[1].lower().removeprefix("www.").removesuffix(":443") for match in found if match))


def parse_remote(url: str, hosts: tuple[str, ...]) -> Repository | None:
    url = url.rstrip("/").removesuffix(".git")
    if web := _WEB_URL.fullmatch(url):
        host = web[1].lower().removeprefix("www.").removesuffix(":443")
        return Repository(host, web[2]) if host in hosts else None
    if ":" in url and (ssh := _SSH_URL.fullmatch(url)):
        name = re.sub(r"^(alt)?ssh\.", "", ssh[1].lower())
        # `github.com-work` and `github-work` are how people name a second account in ~/.ssh/config.
        for host in hosts:
            bare = host.partition(":")[0]
            if re.fullmatch(rf"{re.escape(bare)}([-_]\w+)?|{re.escape(bare.partition('.')[0])}([-_]\w+)?", name):
                return Repository(host, ssh[2])
    return None
