"""The process inside a sandbox: runs a call, streams its output, cleans up."""
