"""What a JVM needs to be told, since it reads no variable for a proxy or for authorities."""

from collections.abc import Mapping

from protocol.servers import BUNDLE, JAVA_STORE

_VARIABLE = "JAVA_TOOL_OPTIONS"


def java_options(env: Mapping[str, str], *, shares_tmp: bool) -> dict[str, str]:
    """The variable that every JVM reads. Ours come last, so they win over a proxy that the sandbox cannot reach."""
    # Two sandboxes can use the same pid, and their JVMs would then want the same file in /tmp/hsperfdata.
    options = ["-XX:+PerfDisableSharedMem"] if shares_tmp else []
    if proxy := env.get("https_proxy"):
        host, _, port = proxy.removeprefix("http://").rpartition(":")
        for scheme in ("http", "https"):
            options += [f"-D{scheme}.proxyHost={host}", f"-D{scheme}.proxyPort={port}"]
        options.append("-Dhttp.nonProxyHosts=" + ("localhost|*.localhost|127.*|[::1]" if env.get("no_proxy") else ""))
    if env.get("SSL_CERT_FILE") == BUNDLE:
        options.append(f"-Djavax.net.ssl.trustStore={JAVA_STORE}")
        if "trustStore" in env.get(_VARIABLE, ""):  # the user's store is in ours, whose type and password differ
            options += ["-Djavax.net.ssl.trustStoreType=PKCS12", "-Djavax.net.ssl.trustStorePassword="]
    return {_VARIABLE: " ".join([*filter(None, [env.get(_VARIABLE)]), *options])} if options else {}
