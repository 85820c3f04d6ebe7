"""Every tool. Each module or package here is one toolset, and has that toolset's name."""
