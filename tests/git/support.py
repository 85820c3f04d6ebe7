"""A user with a home folder and git config of their own, who can also run plain git."""

import os
from pathlib import Path

import pytest

from tests.harness import git, user_environment, write_tree

ALL_PERMISSIONS = "file:read,file:write,system:exec,git:write,git:remote,git:force"


GIT_BUILDS = ("system", "newest")
newest_git = pytest.mark.parametrize("git_build", ["newest"], indirect=True)
"""For a test of what only a recent git has."""
system_git = pytest.mark.parametrize("git_build", ["system"], indirect=True)
"""For a slow test in which git's version plays no part."""


def path_with_git(name):
    """A PATH that finds the `system` or the `newest` git. The latter lies beside the test programs."""
    path = user_environment()["PATH"]
    if name == "system":
        return path
    for programs in map(Path, path.split(":")):
        if programs.match(".tools/bin") and (programs.parent / f"git-{name}/bin/git").exists():
            return f"{programs.parent}/git-{name}/bin:{path}"
    pytest.fail(f".tools/git-{name}/bin/git is missing. Run scripts/install-test-programs, which says how to get it.")


class User:
    def __init__(self, home):
        self.home = write_tree(home, {".gitconfig": ""})
        self.env = {
            "PATH": user_environment()["PATH"],
            "HOME": str(home),
            "XDG_CONFIG_HOME": f"{home}/.config",
            "GIT_CONFIG_GLOBAL": f"{home}/.gitconfig",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_AUTHOR_DATE": "2024-01-02T03:04:05+01:00",
            "GIT_COMMITTER_DATE": "2024-01-02T03:04:05+01:00",
        }
        self.configure("[user]\nname = Test User\nemail = user@example.invalid\n[init]\ndefaultBranch = main")

    def configure(self, text):
        with open(self.home / ".gitconfig", "a") as file:
            file.write(f"{text}\n")

    def git(self, folder, *args, check=True):
        env = {**self.env, "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
        return git(folder, "-c", "protocol.file.allow=always", *map(str, args), check=check, env=env).rstrip("\n")

    def commit(self, folder, files, message="Change"):
        write_tree(folder, files)
        self.git(folder, "add", "--", *files)
        self.git(folder, "commit", "--quiet", "--message", message)
        return self.git(folder, "rev-parse", "HEAD")

    def repository(self, folder, files):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.git(folder, "init", "--quiet")
        self.commit(folder, files, "Start")
        return Path(folder)

    def status(self, folder):
        return self.git(folder, "status", "--short").splitlines()


def script(path, body):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def tree(folder):
    """Every file but git's own, with its content and whether it can be run."""
    return {
        str(path.relative_to(folder)): (path.read_bytes(), os.access(path, os.X_OK))
        for path in Path(folder).rglob("*")
        if path.is_file() and ".git" not in path.relative_to(folder).parts
    }
