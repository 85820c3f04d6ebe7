"""Reaching a remote from a daemon tool: which one, and in which sandbox."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from catalog.tools.git.arguments import is_local
from catalog.tools.git.step_runner import StepFailed, StepRunner
from catalog.tools.git.steps.cloning import (
    Clone,
    git_clone_folder_step,
    git_clone_step,
    git_unclone_step,
    git_unlink_step,
)
from catalog.tools.git.steps.configuring import git_address_step
from catalog.tools.git.steps.credentialed import git_transfer_step
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.steps.reading import Invocation
from protocol.errors import Failed
from protocol.outcome import Status
from protocol.text import quoted


class RepositoryConfig:
    """A repository's config and current branch, read once."""

    def __init__(self, listing: str, branch: str) -> None:
        entries = (entry.partition("\n") for entry in listing.split("\0"))
        self._values = {key: value if has_value else "true" for key, has_value, value in entries}
        self.branch = branch

    @classmethod
    async def read(cls, runner: StepRunner, folder: str = ".") -> "RepositoryConfig":
        branch = await runner.ask("branch", "--show-current", folder=folder)
        return cls(await runner.ask("config", "--list", "--null", folder=folder), branch)

    def first(self, *keys: str) -> str:
        """The value of the first of these that is set. Sections and names are in lower case."""
        return next((self._values[key] for key in keys if self._values.get(key)), "")

    @property
    def remotes(self) -> list[str]:
        return [key[7:-4] for key in self._values if key.startswith("remote.") and key.endswith(".url")]

    def default_remote(self, *keys: str) -> str:
        only = self.remotes[0] if len(self.remotes) == 1 else "origin"
        return self.first(*keys, f"branch.{self.branch}.remote") or only


class Remote(NamedTuple):
    name: str
    url: str
    folder: str = "."

    @classmethod
    async def find(cls, runner: StepRunner, name: str, *, push: bool = False, folder: str = ".") -> "Remote":
        if name == ".":  # a branch that tracks another branch here
            return cls(name, name, folder)
        url = await runner.find("remote", "get-url", *(["--push"] if push else []), "--", name, folder=folder)
        if not url or name.startswith("-"):
            raise Failed(f"There is no remote named {quoted(name)}. GitRemoteList shows them; GitRemote adds one.")
        return cls(name, url, folder)

    @classmethod
    async def default(cls, runner: StepRunner, folder: str = ".") -> "Remote":
        return await cls.find(runner, (await RepositoryConfig.read(runner, folder)).default_remote(), folder=folder)

    async def refs(self, runner: StepRunner, *names: str) -> dict[str, str]:
        """Those of these full names that it has now, with their ids."""
        # By name where it can be, since the address seen here lacks any rewriting that holds a credential.
        fetched_from = await Remote.find(runner, self.name, folder=self.folder)
        address = self.name
        if self.url != fetched_from.url:  # asked again where its login is no placeholder
            asked = Invocation(("remote", "get-url", "--push", "--", self.name), self.folder)
            address = (await runner.step(git_address_step, asked)).data.decode().strip()
        argv = ("ls-remote", "--", address, *names)
        step, asking = (git_work_step, Work) if is_local(self.url) else (git_transfer_step, Invocation)
        listing = (await runner.step(step, asking(argv, self.folder), quiet=True)).text or ""
        return {ref: id_ for id_, _, ref in (line.partition("\t") for line in listing.split("\n")) if ref in names}

    async def transfer(self, runner: StepRunner, *argv: str, pushes: bool = False) -> None:
        """For a folder, git runs the other repository's hooks itself, so that goes where no credential is."""
        if is_local(self.url):
            await runner.work(Work(argv, self.folder, pushes_to=await self._location(runner) if pushes else ""))
        else:
            await runner.step(git_transfer_step, Invocation(argv, self.folder))

    async def _location(self, runner: StepRunner) -> str:
        """For a remote that is a folder. Git starts a relative one at the repository's top."""
        top = await runner.ask("rev-parse", "--show-cdup", folder=self.folder)
        path = unquote(self.url.removeprefix("file://")) if self.url.startswith("file://") else self.url
        return os.path.join(self.folder, top, path.replace("\0", ""))

    async def uses_lfs(self, runner: StepRunner, ref: str) -> bool:
        attributes = ":(top,glob)**/.gitattributes"
        found = await runner.find("grep", "-l", "-F", "filter=lfs", ref, "--", attributes, folder=self.folder)
        return bool(found and await runner.find("config", "filter.lfs.smudge", folder=self.folder))

    async def fetch_large_files(self, runner: StepRunner, ref: str) -> bool:
        """A checkout has no credential to download LFS objects with, so they must be here before it."""
        commit = await runner.find("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", folder=self.folder)
        if not commit or self.name == "." or not await self.uses_lfs(runner, commit):
            return False
        await self.transfer(runner, "lfs", "fetch", self.name, commit)
        return True

    async def check_out(self, runner: StepRunner, ref: str, work: Work) -> StepFailed | None:
        """A failed LFS download only leaves pointers, so it is returned, to be raised once all else is done."""
        failure = None
        try:
            await self.fetch_large_files(runner, ref)
        except StepFailed as error:
            if (failure := error).outcome().status is not Status.FAILED:
                raise
        await runner.work(work)
        if failure:
            runner.notes.append("The LFS download failed. All other files are checked out.")
        return failure


async def described(runner: StepRunner, name: str, *, push: bool = False) -> str:
    """A remote for a prompt: with each address that would be used, less any login."""
    urls = await runner.find("remote", "get-url", *(["--push", "--all"] if push else []), "--", name)
    plain = re.sub(r"(?m)^(https?://|\w+://(?=[^/@]*:))[^/\n]*@", r"\1", urls).replace("\n", " and ")
    return "this repository" if name == "." else f"{name} ({plain or 'no such remote'})"


@asynccontextmanager
async def cloned(runner: StepRunner, wanted: Clone) -> AsyncIterator[None]:
    """A clone without its checkout looks as if every file had been deleted. So it goes again if the block fails."""
    url = await runner.find("ls-remote", "--get-url", "--", wanted.url, folder="/") or wanted.url  # `insteadOf`
    made = await runner.step(git_clone_folder_step if is_local(url) else git_clone_step, wanted)
    remove = git_unlink_step if wanted.gitdir else git_unclone_step
    async with runner.on_failure(lambda it: it.step(remove, replace(wanted, made=made.data.decode()))):
        yield
