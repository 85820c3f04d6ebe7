"""The page of `stockade ui`. It is a process of its own, which asks the daemon as any command does."""
