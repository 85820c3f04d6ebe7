"""Requests to allowed hosts, through the daemon's proxy."""

from catalog.toolset import Toolset
from protocol.grants import Grants, Network
from protocol.levels import Access, Permission

http = Toolset(
    "http",
    grants=Grants(network=Network.LISTED),
    permissions=dict.fromkeys((Access.READ, Access.WRITE, Access.REMOTE), Permission.NETWORK_HTTP),
)
