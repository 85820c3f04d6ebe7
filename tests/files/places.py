"""An agent at work in one folder, and exact pictures of that folder."""

import os
import stat

from tests.harness import PATIENCE, write_tree


def picture(folder):
    """Every name with its kind, mode, content or target, and the first name of the same file."""
    entries, first_names = {}, {}
    paths = sorted(os.path.join(top, name) for top, folders, files in os.walk(folder) for name in folders + files)
    for path in paths:
        status, name = os.lstat(path), os.path.relpath(path, folder)
        content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = file.read()
        entries[name] = (stat.filemode(status.st_mode), content, first_names.setdefault(status.st_ino, name))
    return entries


class Place:
    def __init__(self, agent, folder):
        self.agent, self.folder = agent, folder

    def __truediv__(self, name):
        return self.folder / name

    def __getitem__(self, name):
        return (self.folder / name).read_bytes()

    def add(self, files):
        write_tree(self.folder, files)
        return self

    def picture(self):
        return picture(self.folder)

    def start(self, tool, /, **arguments):
        return self.agent.start(tool, cwd=str(self.folder), **arguments)

    def call(self, tool, /, **arguments):
        return self.start(tool, **arguments).result(PATIENCE)

    def ok(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert result.status == "ok", result
        return result

    def refused(self, status, tool, /, **arguments):
        """A call that must end with `status` and change nothing. Returns its explanation."""
        before = self.picture()
        result = self.call(tool, **arguments)
        assert result.status == status, result
        assert "bug in Stockade" not in result.all, result
        assert self.picture() == before
        return result.all

    def pipe(self, *steps):
        cwd = {"cwd": str(self.folder)}
        chain = [{"tool": tool, "args": args | cwd, "pipe": at > 0} for at, (tool, args) in enumerate(steps)]
        result = self.agent.call("RunChain", steps=chain)
        assert result.status == "ok", result
        return result.all
