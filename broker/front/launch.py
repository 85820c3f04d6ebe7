"""A `stockade stdio` of the first release imports this to start a daemon, also when it has outlived an upgrade."""

from broker.client.launch import start_daemon as start_daemon
