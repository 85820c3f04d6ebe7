"""`python -I -S attach_program.py SOCKET`: what a confined client runs as Stockade's server.

It lends its stdin and stdout to `stockade run`, and can say nothing else there.
"""

import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(sys.argv[1])
        socket.send_fds(link, [b"."], [0, 1])
        # What comes back is the stderr of `stockade stdio`, or a refusal.
        sys.exit(link.makefile(errors="replace").read().strip() or 0)
