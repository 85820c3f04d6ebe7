"""Running git beside a credential, with only those settings of the repository that cannot run or redirect anything.

Git has no switch to ignore that config. So it is pointed at a stand-in for the repository's folder, in the
sandbox's private /tmp: links to the real data around a config that holds only the settings listed here.
"""

import contextlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator

from catalog.context import Context
from catalog.tools.git.inside import tunnel
from catalog.tools.git.inside.repository import WorkingRepository, config_overrides
from protocol.errors import Denied
from protocol.text import quoted
from protocol.workspace import is_within

_INERT = re.compile(
    r"""
    core\.(repositoryformatversion|bare|filemode|symlinks|ignorecase|logallrefupdates|sharedrepository|abbrev)
    | extensions\.(objectformat|refstorage|partialclone|preciousobjects)
    | remote\..+\.(url|pushurl|fetch|tagopt|prune|prunetags|promisor|partialclonefilter|lfsurl|lfspushurl)
    | branch\..+\.(remote|merge) | url\..+\.(insteadof|pushinsteadof) | fetch\.(prune|prunetags)
    | (user|author|committer)\.(name|email) | user\.signingkey | gpg\.format | i18n\.commitencoding
    | credential\.(.+\.)?(username|usehttppath) | http\.(.+\.)?(extraheader|postbuffer|version)
    | lfs\.(url|pushurl|fetchinclude|fetchexclude|repositoryformatversion) | lfs\.(.+\.)?(access|locksverify)
    """,
    re.VERBOSE,
)
_INERT_VALUES = {
    "credential.helper": re.compile(r"store|cache|"),
    "core.sshcommand": re.compile(r"ssh( -i [\w~/.@+-]+| -o ?IdentitiesOnly[= ]yes| -F /dev/null)*"),
}
_WORTH_A_NOTE = re.compile(r"(credential|http|gpg)\..*|core\.(sshcommand|askpass|gitproxy)|remote\..*\.(proxy|\w+pack)")
_MADE_ON_DEMAND = ("packed-refs", "shallow")
_NOT_LINKED = ("config", "hooks", "modules")


def network_environment(ctx: Context, repository: WorkingRepository) -> dict[str, str]:
    """No local protocol, since git would run the other repository's hooks, and SSH by way of the proxy."""
    own = ctx.env.get("GIT_SSH_COMMAND") or repository.find("config", "core.sshCommand")
    config = os.path.join(ctx.env["HOME"], ".ssh", "config")
    proxy_command = shlex.join([sys.executable, "-I", "-S", tunnel.__file__]).replace("%", "%%") + " %h %p"
    options = [f"ProxyCommand={proxy_command}", "BatchMode=yes", "ControlPath=none", "UpdateHostKeys=no"]
    words = [word for option in options for word in ("-o", option)]
    # Without -F, ssh also reads the system's config, and refuses it: in a sandbox, root's files belong to nobody.
    if " -F" not in own:
        words += ["-F", config if os.path.isfile(config) else "/dev/null"]
    ssh = own or shlex.quote(ctx.env.get("GIT_SSH", "ssh"))
    env = {"GIT_ALLOW_PROTOCOL": "http:https:ssh", "GIT_SSH_COMMAND": f"{ssh} {shlex.join(words)}"}
    env |= {"no_proxy": "", "NO_PROXY": ""}  # a remote on loopback is the host's, which only the proxy can reach
    proxies = repository.find("config", "--name-only", "--get-regexp", r"^(http|remote)\.(.*\.)?proxy$").splitlines()
    # The user's own proxy cannot be reached from here.
    return env | config_overrides(ctx, dict.fromkeys(proxies, ctx.env.get("https_proxy", "")))


class IsolatedRepository(WorkingRepository):
    """A repository as git sees it through the stand-in."""

    ignored: list[str]
    """The repository's settings that would have mattered to a transfer."""

    def explanation(self) -> tuple[str, ...]:
        if not self.ignored:
            return ()
        return (
            f"Beside credentials, the repository's own {', '.join(map(quoted, self.ignored[:10]))} is ignored. "
            "The user can set it in the global config, under `includeIf` for one repository.",
        )


@contextlib.contextmanager
def isolated(ctx: Context, folder: str) -> Iterator[IsolatedRepository]:
    real = WorkingRepository(ctx, folder)
    _refuse_links_out(real)
    stand_in = tempfile.mkdtemp(prefix="git-", dir="/tmp")
    for name in ("logs", "lfs") if os.path.exists(f"{real.top}/.gitattributes") else ("logs",):
        os.makedirs(f"{real.common}/{name}", exist_ok=True)
    for name in {*os.listdir(real.common), *_MADE_ON_DEMAND}.difference(_NOT_LINKED):
        os.symlink(f"{real.common}/{name}", f"{stand_in}/{name}")
    env = {"GIT_DIR": real.gitdir, "GIT_COMMON_DIR": stand_in, "GIT_WORK_TREE": real.top}
    # Not in the working tree, where a helper's interpreter or version manager would find the project's files.
    repository = IsolatedRepository(ctx, tempfile.mkdtemp(prefix="empty-", dir="/tmp"), env)
    repository.ignored = _copy_config(real, f"{stand_in}/config")
    try:
        yield repository
    finally:
        if not os.path.lexists(f"{stand_in}/shallow"):  # git removed the link, where it meant the file
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{real.common}/shallow")


def _copy_config(real: WorkingRepository, destination: str) -> list[str]:
    fields = real.ask("config", "--list", "--show-scope", "--null").split("\0")
    lines, ignored = [], []
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        if scope not in ("local", "worktree"):
            continue
        if _INERT.fullmatch(key) or (key in _INERT_VALUES and _INERT_VALUES[key].fullmatch(value)):
            value = _from_anywhere(key, value, real.top)
            section, _, rest = key.partition(".")
            subsection, dot, name = rest.rpartition(".")
            lines.append(f"[{section} {_quote(subsection)}]" if dot else f"[{section}]")
            lines.append(f"{name} = {_quote(value)}" if has_value else name)
        elif _WORTH_A_NOTE.fullmatch(key):
            ignored.append(key)
    with open(destination, "xb") as file:
        file.write(os.fsencode("\n".join(lines) + "\n"))
    return list(dict.fromkeys(ignored))


def _from_anywhere(key: str, value: str, top: str) -> str:
    """A key file may be named from the repository's top."""
    if key == "core.sshcommand":
        return re.sub(r"(?<= -i )[^~/ ]\S*", lambda name: shlex.quote(f"{top}/{name[0]}"), value)
    return f"{top}/{value}" if key == "user.signingkey" and os.path.isfile(f"{top}/{value}") else value


def _quote(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def _refuse_links_out(real: WorkingRepository) -> None:
    """Git would read a link to a key as its own data, and quote it in an error or upload it."""
    pending = list({real.common, real.gitdir})
    while pending:
        folder = pending.pop()
        for entry in os.scandir(folder):
            if folder == real.common and entry.name in _NOT_LINKED:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            elif entry.is_symlink() and not is_within(os.path.realpath(entry.path), real.common):
                raise Denied(
                    f"{quoted(entry.path)} is a link that leads out of the repository's folder, so git is not given "
                    "credentials here. Ask the user to look at it, or to run this themselves."
                )
