"""The steps that hold credentials. They run no hook, check nothing out, and ignore the repository's programs."""

from catalog.context import Context, Finished
from catalog.spec import Args
from catalog.tools.git import TRANSFER, Preset, git
from catalog.tools.git.inside.isolation import isolated, network_environment
from catalog.tools.git.inside.repository import NO_TRANSPORT, CommandFailed
from catalog.tools.git.inside.signing import gnupg_environment, sign
from catalog.tools.git.steps.reading import Invocation, Word, Words
from protocol.grants import GitMode, Grants
from protocol.levels import Access
from protocol.outcome import Outcome, Status

TRANSFERS: Preset = {"access": Access.WRITE, "grants": TRANSFER, "slow": True, "internal": True}
_SIGNS: Preset = {**TRANSFERS, "grants": Grants(git=GitMode.TRANSFER)}

_NO_CREDENTIAL = (
    "Stockade cannot ask for a password. The user can store one with a credential helper (`gh auth setup-git`)."
)
_ADVICE = {
    b"terminal prompts disabled": _NO_CREDENTIAL,
    b"Authentication failed": "The server refused the user's stored credential. Ask the user to renew it.",
    b"Host key verification failed": "Ask the user to connect to this host once with ssh, and to accept its key.",
    b"Permission denied (publickey": "No usable SSH key. One with a passphrase must first be added with `ssh-add`.",
    b"(stale info)": "The remote branch has moved since the last fetch. Fetch it and look before forcing again.",
}
_CANNOT_SIGN = "Signing failed. Stockade cannot ask for a passphrase: the user must unlock the key in its agent first."


def advice(finished: Finished) -> tuple[str, ...]:
    return tuple(text for sign_of_it, text in _ADVICE.items() if sign_of_it in finished.output)


@git.procedure(**TRANSFERS)
def git_transfer_step(args: Invocation, ctx: Context) -> Outcome:
    with isolated(ctx, args.folder) as repository:
        finished = repository.run(*args.argv, env=network_environment(ctx, repository))
    outcome = finished.outcome()
    if finished.exit_code:
        outcome.notes = (*advice(finished), *repository.explanation())
    return outcome


class Unsigned(Args, frozen=True):
    commits: Words


@git.procedure(**_SIGNS)
def git_sign_step(args: Unsigned, ctx: Context) -> Outcome:
    with isolated(ctx, ".") as repository:
        repository.env |= gnupg_environment(ctx) | NO_TRANSPORT
        try:
            head = sign(repository, args.commits)
        except CommandFailed as error:
            failed = error.outcome()
            failed.notes = (_CANNOT_SIGN, *repository.explanation())
            return failed
    return Outcome(notes=(f"Signed, which changes a commit's id: HEAD is now {head[:12]}.",))


class SignedTag(Args, frozen=True):
    name: Word
    argv: Words


@git.procedure(**_SIGNS)
def git_signed_tag_step(args: SignedTag, ctx: Context) -> Outcome:
    ref = f"refs/tags/{args.name}"
    with isolated(ctx, ".") as repository:
        old = repository.find("rev-parse", "--verify", "--quiet", ref)
        outcome = repository.run(*args.argv, env=gnupg_environment(ctx) | NO_TRANSPORT).outcome()
        # If ssh-keygen fails, git 2.39 makes the tag without a signature, and exits 0.
        if not (outcome.exit_code or repository.ask("for-each-ref", "--format=%(contents:signature)", ref).strip()):
            repository.read("update-ref", *([ref, old] if old else ["-d", ref]))
            return Outcome(status=Status.FAILED, notes=(_CANNOT_SIGN, "No tag was made.", *repository.explanation()))
    if outcome.status.is_error:
        outcome.notes = repository.explanation()
    return outcome
