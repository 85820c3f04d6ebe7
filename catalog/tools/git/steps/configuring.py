"""The step that writes config. Hooks are off, and only commands that run no filter belong here."""

from catalog.context import Context
from catalog.tools.git import Preset, git
from catalog.tools.git.inside.repository import NO_TRANSPORT, WorkingRepository
from catalog.tools.git.steps.reading import Invocation
from protocol.grants import GitMode, Grants
from protocol.levels import Access
from protocol.outcome import Outcome

CONFIGURES: Preset = {"access": Access.WRITE, "grants": Grants(git=GitMode.CONFIG), "exclusive": True}


def configure(ctx: Context, *argv: str, folder: str = ".") -> Outcome:
    return WorkingRepository(ctx, folder, NO_TRANSPORT).run(*argv).outcome()


@git.procedure(**CONFIGURES, internal=True)
def git_config_step(args: Invocation, ctx: Context) -> Outcome:
    return configure(ctx, *args.argv, folder=args.folder)
