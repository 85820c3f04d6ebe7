"""Every tool. Each module or package here but `ecosystem` is one toolset, and has that toolset's name."""
