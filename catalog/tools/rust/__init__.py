"""Rust, through cargo."""

from catalog.toolset import Toolset
from protocol.grants import Grants, Network

_HOMES = ("~/.cargo", "$CARGO_HOME")

rust = Toolset(
    "rust",
    markers=("Cargo.toml",),
    programs=("cargo",),
    install="See https://rustup.rs for how to install it.",
    is_ecosystem=True,
    grants=Grants(
        network=Network.LISTED,
        hosts=("index.crates.io:443", "static.crates.io:443"),
        caches=tuple(f"{home}/{name}" for home in _HOMES for name in ("registry", "git")),
        settings=tuple(f"{home}/{name}" for home in _HOMES for name in ("config.toml", "config")),
        mirror_variables=("CARGO_REGISTRIES_*_INDEX", "CARGO_HTTP_CAINFO", "CARGO_NET_OFFLINE"),
        env=(("CARGO_TERM_COLOR", "never"),),
    ),
)
