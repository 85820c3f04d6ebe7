"""A daemon, its page and Debian's Chromium, on a machine that has only loopback."""

import contextlib
import os
import shlex
import subprocess
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from tests.clients.offline import Offline
from tests.harness import PATIENCE, STOCKADE, Daemon

CHROMIUM = "/usr/bin/chromium"


class Served:
    """A running `stockade ui`."""

    def __init__(self, daemon, *flags, env=None):
        argv, env = [daemon.command, "ui", *flags], {**daemon.env, **(env or {})}
        self.process = subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        self.origin, self.key, _ = self.address.rsplit("/", 2)
        top = psutil.Process(self.process.pid)
        self.server = top if daemon.command == STOCKADE else top.children()[0]  # nsenter passes on no signal

    def close(self):
        """Returns what it has logged."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self.server.terminate()
        return self.process.communicate(timeout=PATIENCE)[1]


class Desktop:
    """The namespaces, with one browser."""

    def __init__(self, folder):
        assert os.path.exists(CHROMIUM), "scripts/install-test-programs installs Chromium"
        self.offline, self._folder = Offline(), Path(folder)
        self._playwright = sync_playwright().start()
        env = {"PATH": "/usr/bin:/bin", "HOME": str(folder)}
        self.browser = self._playwright.chromium.launch(
            executable_path=self._inside(CHROMIUM), env=env, timeout=PATIENCE * 1000
        )

    def _inside(self, program):
        script = self._folder / f"offline-{Path(program).name}"
        enter = shlex.join(self.offline.command([], "/")[:-3])
        script.write_text(f'#!/bin/sh\nexec {enter} env --chdir="$PWD" {shlex.quote(program)} "$@"\n')
        script.chmod(0o755)
        return str(script)

    def daemon(self, home, config=None):
        return Daemon(home, config, command=self._inside(STOCKADE))

    def page(self, **options):
        context = self.browser.new_context(**{"viewport": {"width": 1200, "height": 800}, **options})
        context.set_default_timeout(PATIENCE * 1000)
        return context.new_page()

    def close(self):
        self.browser.close()
        self._playwright.stop()
        self.offline.close()
