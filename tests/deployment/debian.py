"""A bare Debian root file system, made once by debootstrap and kept in the user's cache."""

import os
import subprocess
import sys
from pathlib import Path

from tests.engine import as_root

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stockade-tests")

# The machine's own certificates go in, so that packages can be fetched behind a proxy as they are outside.
_BUILD = """
set -e
PATH=$PATH:/usr/sbin:/sbin
root=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
unshare --mount debootstrap --variant=minbase --include=ca-certificates "$1" "$root" >&2
cp -rL /usr/local/share/ca-certificates/. "$root/usr/local/share/ca-certificates/"
chroot "$root" sh -c 'update-ca-certificates && apt-get clean' >&2
apt-config dump Acquire | grep -E '^Acquire::(Check-|https?::Proxy)' >"$root/etc/apt/apt.conf.d/90machine" || true
tar -C "$root" --one-file-system -c .
"""


def archive(suite):
    path = _CACHE / f"{suite}.tar"
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        with partial.open("wb") as output:
            done = subprocess.run(as_root("sh", "-c", _BUILD, "sh", suite), stdout=output, stderr=subprocess.PIPE)
        if done.returncode:
            partial.unlink()
            raise RuntimeError(done.stderr.decode(errors="replace")[-3000:])
        partial.replace(path)
    return path


if __name__ == "__main__":
    print(archive(sys.argv[1]))
