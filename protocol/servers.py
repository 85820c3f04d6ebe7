"""What the user's own settings tell the proxy about servers, and where sandboxes find whom to trust."""

from msgspec import Struct

# Where a sandbox finds the authorities to trust, the proxy's among them.
BUNDLE = "/run/stockade/trust/bundle.pem"
NODE_EXTRAS = "/run/stockade/trust/node.pem"
JAVA_STORE = "/run/stockade/trust/java.p12"


class Login(Struct, frozen=True):
    """An `Authorization` header that the proxy adds to downloads from a registry."""

    name: str
    """The file or variable that it came from."""
    host: str
    """`host:port`."""
    folder: str
    """The registry's path, from `/` to `/`."""
    header: str
    allows_http: bool = False

    def __repr__(self) -> str:
        return f"Login({self.name} for {self.host})"


class Servers(Struct, frozen=True):
    """It stays in the daemon."""

    logins: tuple[Login, ...] = ()
    authorities: str = ""
    """The certificates, in PEM, that the sandbox's programs would trust if they reached servers themselves."""
    unverified: tuple[str, ...] = ()
    """Hosts for which the user has turned off the check of certificates."""
