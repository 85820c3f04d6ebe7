import hashlib
import os
from typing import Annotated

from catalog.context import Context
from catalog.history.change import Change
from catalog.rules import Doc, Grammar, Url, WritePath
from catalog.spec import Args
from catalog.tools.http import http
from catalog.tools.http.headers import Headers, overrides_method
from protocol.errors import Failed, Invalid, OverLimit
from protocol.levels import Access, Permission
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import one_line, quoted, size

_SHA256 = Grammar("a SHA-256 digest of 64 hexadecimal digits", "[0-9A-Fa-f]{64}")


class DownloadArgs(Args, frozen=True):
    url: Annotated[str, Url, Doc("An http or https URL.")]
    path: Annotated[str, WritePath, Doc("The file to write.")]
    headers: Headers = None
    sha256: Annotated[str | None, _SHA256, Doc("Keep the file only if it has this digest.")] = None
    overwrite: Annotated[bool, Doc("Replace an existing file.")] = False

    def __post_init__(self) -> None:
        if overrides_method(self.headers or {}):
            raise Invalid("Download only sends GET. Use HttpRequest for another method.")


@http.native(access=Access.WRITE, also_needs=lambda _: (Permission.FILE_WRITE,), slow=True)
def download(args: DownloadArgs, ctx: Context) -> Outcome:
    """Save a URL's content to a file, whole or not at all."""
    from catalog.tools.http.fetch import Fetch

    if os.path.isdir(args.path):
        raise Invalid(f"{quoted(args.path)} is a folder. Name the file to write in it.")
    if os.path.exists(args.path) and not args.overwrite:
        raise Failed(f"{quoted(args.path)} already exists. Choose another path, or pass overwrite.")
    most = ctx.limits.download_bytes
    too_large = OverLimit(f"The body is larger than {size(most)} (limits.download_bytes). Nothing was saved.")
    fetch = Fetch(ctx, ctx.limits.long_timeout_s, "Nothing was saved. The user can raise limits.long_timeout_s.")
    digest, length = hashlib.sha256(), 0
    headers = {"accept-encoding": "identity"} | {name.lower(): value for name, value in (args.headers or {}).items()}
    with fetch.open("GET", args.url, headers) as response:
        if not response.is_success:
            answer = quoted(f"{response.status_code} {response.reason_phrase}", 60)
            raise Failed(" ".join([f"The server answered {answer}, so nothing was saved.", *fetch.notes]))
        if int(response.headers.get("content-length", 0)) > most:
            raise too_large
        change = Change(ctx, f"Download {args.path}")
        with change, change.stream(args.path) as file:
            # Some servers label a stored `.gz` file as compressed in transit. It is wanted as it is.
            for piece in fetch.pieces(response, raw=args.path.endswith((".gz", ".tgz"))):
                if (length := length + len(piece)) > most:
                    raise too_large
                digest.update(piece)
                file.write(piece)
                if length // MIB != (length - len(piece)) // MIB:
                    ctx.progress(f"{size(length)} downloaded")
            if args.sha256 and digest.hexdigest() != args.sha256.lower():
                raise Failed(f"The body's SHA-256 is {digest.hexdigest()}, not the one given. Nothing was saved.")
    change.notes += fetch.notes
    return change.outcome(f"Saved {size(length)} to {one_line(args.path)}\nsha256 {digest.hexdigest()}")
