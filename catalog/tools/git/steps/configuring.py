"""The step that writes config. Git obeys only settings that are data there, so no hook or filter runs."""

from catalog.context import Context
from catalog.tools.git import Preset, git
from catalog.tools.git.inside.allowed_config import with_allowed_config
from catalog.tools.git.inside.locks import clear_abandoned_locks
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.reading import Invocation, Words
from protocol.grants import GitMode, Grants
from protocol.levels import Access
from protocol.outcome import Outcome

CONFIGURES: Preset = {"access": Access.WRITE, "grants": Grants(git=GitMode.CONFIG), "exclusive": True}

READS_LOGINS: Preset = {"access": Access.READ, "grants": Grants(git=GitMode.CONFIG)}
"""For a step whose addresses are used or stored again. Other steps see placeholders for the logins in them."""


def configure(ctx: Context, *argv: str, folder: str = ".") -> Outcome:
    repository = with_allowed_config(ctx, folder)
    clear_abandoned_locks(repository)
    return repository.run(*argv).outcome()


@git.procedure(**CONFIGURES, internal=True)
def git_config_step(args: Invocation, ctx: Context) -> Outcome:
    return configure(ctx, *args.argv, folder=args.folder)


@git.procedure(**READS_LOGINS, internal=True)
def git_address_step(args: Invocation, ctx: Context) -> Outcome:
    return Outcome("", data=WorkingRepository(ctx, args.folder).read(*args.argv))


class Sync(Invocation, frozen=True):
    """`git submodule sync`, which writes a submodule's config as a file and starts nothing that it names."""

    unabsorbed: Words = ()
    """The submodules with a `.git` folder of their own, which the right to write their parent does not cover."""

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.folder, *self.unabsorbed)


@git.procedure(**CONFIGURES, internal=True)
def git_sync_step(args: Sync, ctx: Context) -> Outcome:
    return configure(ctx, *args.argv, folder=args.folder)
