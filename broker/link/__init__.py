"""What the daemon and its commands share: the Unix socket's messages, and the journal of a stdio client."""
