"""Letting `pre-commit run` work where `.git` is read-only.

To check only what is staged, it writes a tree and checks out the index, and git locks the index for both. So it gets
a `git` that uses a copy of the index and a store for new objects, which go with the call.
"""

import itertools
import os
from collections.abc import Callable, Sequence

from catalog.context import Context, Finished
from protocol.text import quoted, some

_PROGRAMS = ("pre-commit", "pre_commit")
# The variables would break git in any other repository, such as a hook's own while it is being built.
_GIT = """#!/bin/sh
for word; do
    case $word in -C | --git-dir* | clone | init) exec {git} "$@" ;; esac
done
[ . -ef {top} ] && export GIT_INDEX_FILE={folder}/index GIT_OBJECT_DIRECTORY={folder}/objects
exec {git} "$@"
"""


def is_pre_commit_run(argv: Sequence[str]) -> bool:
    """Also behind another program, as in `poetry run pre-commit run`. Without a subcommand, it runs too."""
    pairs = itertools.pairwise(argv if len(argv) > 1 else (*argv, "run"))
    return any(os.path.basename(word) in _PROGRAMS and following == "run" for word, following in pairs)


def run_on_index_copy(ctx: Context, run: Callable[[dict[str, str]], Finished]) -> tuple[Finished, tuple[str, ...]]:
    """`run` starts it with more variables. Returns how it ended, and notes."""

    import shlex  # every command's worker loads this module
    import shutil
    import tempfile

    def git(*argv: str, env: dict[str, str] | None = None) -> list[str]:
        done = ctx.run(argv, program=real_git, env=env, capture=True)
        return [] if done.exit_code else os.fsdecode(done.output).split("\0" if "-z" in argv else "\n")[:-1]

    real_git = ctx.which("git") or ""
    places = real_git and git("rev-parse", "--show-toplevel", "--git-path", "index", "--git-path", "objects")
    if not places or len(places) != 3:
        return run({}), ()
    top, index, objects = (os.path.join(ctx.cwd, place) for place in places)
    if os.access(objects, os.W_OK):
        return run({}), ()
    # It would put the other changes aside, fail on these, and not bring the others back.
    unstaged = git("diff", "--name-only", "--no-relative", "-z")
    if stuck := [name for name in unstaged if _is_read_only(f"{top}/{name}")]:
        finished = run({})
        note = (
            f"pre-commit cannot put aside the unstaged changes in {some([*map(quoted, stuck)])}, which commands "
            "cannot write. Stage them, or pass --all-files or --files."
        )
        return finished, (note,) if b"index.lock" in finished.output else ()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.makedirs(f"{folder}/objects/info")
        with open(f"{folder}/objects/info/alternates", "wb") as alternates:
            alternates.write(os.fsencode(objects))
        if os.path.exists(index):
            shutil.copy2(index, f"{folder}/index")  # with its time, by which git judges the entries
        env = {"GIT_INDEX_FILE": f"{folder}/index", "GIT_OBJECT_DIRECTORY": f"{folder}/objects"}
        staged = git("ls-files", "--stage", "-z", ":/", env=env)
        os.mkdir(f"{folder}/bin")
        with open(os.open(f"{folder}/bin/git", os.O_WRONLY | os.O_CREAT, 0o700), "wb") as script:
            script.write(os.fsencode(_GIT.format(top=shlex.quote(top), folder=folder, git=shlex.quote(real_git))))
        finished = run({"PATH": f"{folder}/bin:{ctx.env['PATH']}"})
        if git("ls-files", "--stage", "-z", ":/", env=env) == staged:
            return finished, ()
    return finished, ("A hook staged changes, and that was dropped: commands cannot write git's index. Use GitAdd.",)


def _is_read_only(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
