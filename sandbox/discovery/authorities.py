"""Making a sandbox's programs trust the proxy's certificate authority, beside all that they trusted before.

Most of the variables that name authorities replace the usual ones, so each file holds the user's own too.
"""

import contextlib
import os
import re
import shutil
import ssl
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from protocol.servers import BUNDLE, JAVA_STORE, NODE_EXTRAS
from sandbox.files import entries, read_regular
from sandbox.plan.environment import CERTIFICATE_VARIABLES
from sandbox.plan.model import Exposure, Variables, View

_ALWAYS_SET = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "BUNDLE_SSL_CA_CERT",
    "DENO_CERT",
    "HEX_CACERTS_PATH",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
)
_FILE_VARIABLES = (
    *(name for name in CERTIFICATE_VARIABLES if not name.endswith(("_DIR", "_CAPATH"))),
    *("HTTPLIB2_CA_CERTS", "DENO_CERT", "BUNDLE_SSL_CA_CERT", "CONDA_SSL_CERT_FILE"),
    *("HEX_CACERTS_PATH", "CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"),
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_JAVA_OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "MAVEN_OPTS", "GRADLE_OPTS")
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")
_DER = re.compile(rb"(?=\x30\x82(..)\x30\x82)", re.DOTALL)


class Trust(NamedTuple):
    views: tuple[View, ...]
    env: Variables
    certificates: str


NO_TRUST = Trust((), (), "")


def trust_for(authority: bytes, env: Mapping[str, str], named: Mapping[str, bool]) -> Trust:
    """`authority` is the proxy's certificate. `named` has the files in the user's settings, and which are Node's."""
    options = " ".join(env.get(name, "") for name in _JAVA_OPTIONS)
    java = os.path.realpath(shutil.which("java", path=env.get("PATH")) or "/")
    java_homes = filter(None, (env.get("JAVA_HOME"), os.path.dirname(os.path.dirname(java))))
    files = [
        *_SYSTEM_BUNDLES,
        ssl.get_default_verify_paths().openssl_cafile,
        *(env.get(name, "") for name in _FILE_VARIABLES),
        *env.get("SSL_CERT_DIR", "").split(":"),
        *named,
        *re.findall(r"-Djavax\.net\.ssl\.trustStore=(\S+)", options),
        *(f"{home}/lib/security/cacerts" for home in java_homes),
    ]
    for_node = [env.get("NODE_EXTRA_CA_CERTS", ""), *filter(named.get, named)]
    views, certificates = _stores(authority, _stamped(files), _stamped(for_node))
    variables = dict.fromkeys((*_ALWAYS_SET, *filter(env.get, _FILE_VARIABLES)), BUNDLE)
    return Trust(views, tuple((variables | {"NODE_EXTRA_CA_CERTS": NODE_EXTRAS}).items()), certificates)


def _stamped(paths: Iterable[str]) -> tuple[tuple[str, int], ...]:
    stamps = {}
    for path in dict.fromkeys(path for path in paths if path.startswith("/")):
        with contextlib.suppress(OSError):
            stamps[path] = os.stat(path).st_ctime_ns
    return tuple(stamps.items())


@lru_cache(maxsize=8)
def _stores(
    authority: bytes, files: tuple[tuple[str, int], ...], for_node: tuple[tuple[str, int], ...]
) -> tuple[tuple[View, ...], str]:
    """Only certificates are copied: such a file may hold a private key too."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, pkcs12

    def read(stamped: Iterable[tuple[str, int]]) -> dict[bytes, x509.Certificate]:
        found = {}
        paths = (file for path, _ in stamped for file in (path, *(entry.path for entry in entries(path))))
        for der in dict.fromkeys(der for path in paths for der in _certificates_in(read_regular(path))):
            with contextlib.suppress(ValueError, x509.InvalidVersion):
                certificate = x509.load_der_x509_certificate(der)
                found[certificate.public_bytes(Encoding.PEM)] = certificate
        return found

    with warnings.catch_warnings(action="ignore"):  # about the serial numbers of old authorities
        users, extras = read(files), read(for_node)
        every = enumerate([*users.values(), x509.load_pem_x509_certificate(authority)])
        named = [pkcs12.PKCS12Certificate(certificate, b"%d" % number) for number, certificate in every]
        for_java = pkcs12.serialize_java_truststore(named, NoEncryption())
    contents = {
        BUNDLE: b"".join([*users, authority]),
        NODE_EXTRAS: b"".join([*extras, authority]),  # Node adds these to its own, and reads them at every start
        JAVA_STORE: for_java,
    }
    return tuple(View(path, Exposure.TEXT, content=data) for path, data in contents.items()), b"".join(users).decode()


def _certificates_in(content: bytes) -> Iterator[bytes]:
    """Those in PEM, and what looks like one in DER. Java's stores hold theirs so, whatever their format."""
    for block in _PEM.findall(content):
        with contextlib.suppress(ValueError):
            yield ssl.PEM_cert_to_DER_cert(block.decode())
    for found in _DER.finditer(content):
        yield content[found.start() : found.start() + 4 + int.from_bytes(found[1])]
