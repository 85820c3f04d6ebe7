"""A job's terminal. It is emulated here, inside the sandbox, so the daemon never interprets a program's escapes."""
