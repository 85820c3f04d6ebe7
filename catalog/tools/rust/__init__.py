"""Rust, through cargo."""

from catalog.ecosystems import ECOSYSTEMS
from catalog.toolset import Toolset

rust = Toolset(
    "rust",
    markers=ECOSYSTEMS["rust"].markers,
    programs=("cargo",),
    install="See https://rustup.rs for how to install it.",
    grants=ECOSYSTEMS["rust"].grants,
)
