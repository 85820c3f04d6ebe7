"""`python -I -m workers SIDE_FD CLAIM_FD`: a worker that bubblewrap starts itself, where none can be forked."""

import sys

from workers.start import serve

if __name__ == "__main__":
    serve(side=int(sys.argv[1]), claim=int(sys.argv[2]))
