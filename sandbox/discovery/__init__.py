"""Finding what this machine's programs need in a sandbox: system folders, toolchains and settings."""
