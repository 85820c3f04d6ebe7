"""Package registries on loopback: a folder served over HTTP, and the packages that go in it."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from tests.harness import write_tree

GEMS = """
require "rubygems/package"; require "fileutils"
top = Dir.pwd
FileUtils.mkdir_p(["gems", "quick/Marshal.4.8"])
listed = ARGV.each_slice(2).map do |gemspec, folder|
  spec = Gem::Specification.load(gemspec)
  Dir.chdir(folder) do
    spec.files, spec.test_files, spec.extra_rdoc_files = Dir["**/*"].select { |it| File.file?(it) }, [], []
    Gem::Package.build(spec, true, false, "#{top}/gems/#{spec.file_name}")
  end
  File.binwrite("quick/Marshal.4.8/#{spec.full_name}.gemspec.rz", Zlib.deflate(Marshal.dump(spec)))
  [spec.name, spec.version, "ruby"]
end
{specs: listed, latest_specs: listed, prerelease_specs: []}.each do |name, rows|
  File.binwrite("#{name}.4.8.gz", Zlib.gzip(Marshal.dump(rows)))
end
"""


class Registry:
    """With `authorization`, it answers only requests that carry that header."""

    def __init__(self, folder, authorization=None):
        self.folder = Path(folder)
        self.requests = requests = []

        class Handler(SimpleHTTPRequestHandler):
            def __init__(self, *args):
                super().__init__(*args, directory=folder)

            def send_head(self):
                if authorization and self.headers["Authorization"] != authorization:
                    return self.send_error(401)
                requests.append(unquote(self.path))
                return super().send_head()

            def end_headers(self):
                if self.path.endswith(".tgz"):
                    self.send_header("Cache-Control", "public, max-age=31536000, immutable")
                super().end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_wheel(self, name, version, source="", requires=(), script=""):
        wheel(self.folder / "simple" / name, name, version, source, requires, script)

    def add_npm(self, name, version, files, **manifest):
        manifest = {"name": name, "version": version, **manifest}
        self.add_npm_archive(tar({"package.json": json.dumps(manifest), **files}, "package"))

    def add_npm_archive(self, archive):
        """Returns its manifest."""
        with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
            manifest = json.load(opened.extractfile("package/package.json"))
        name, version = manifest["name"], manifest["version"]
        file = f"files/{name.replace('/', '-')}-{version}.tgz"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
        page = self.folder / name
        versions = json.loads(page.read_text())["versions"] if page.exists() else {}
        dist = {"tarball": f"{self.url}/{file}", "integrity": integrity, "shasum": hashlib.sha1(archive).hexdigest()}
        versions[version] = {**manifest, "dist": dist, "hasInstallScript": "scripts" in manifest}
        described = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        write_tree(self.folder, {file: archive, name: json.dumps(described)})
        return manifest

    def add_gems(self, sources):
        """All at once. `sources` maps each gemspec to the folder with its files."""
        self.folder.mkdir(exist_ok=True)
        pairs = [path for pair in sources.items() for path in pair]
        subprocess.run(["ruby", "-e", GEMS, *pairs], cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def add_crate(self, name, version, source, file="lib.rs"):
        manifest = f'[package]\nname = "{name}"\nversion = "{version}"\n'
        archive = tar({"Cargo.toml": manifest, f"src/{file}": source}, f"{name}-{version}")
        entry = {"name": name, "vers": version, "deps": [], "features": {}, "yanked": False}
        page = self.folder / name[:2] / name[2:4] / name
        lines = (page.read_text() if page.exists() else "") + json.dumps(
            {**entry, "cksum": hashlib.sha256(archive).hexdigest()}
        )
        config = json.dumps({"dl": f"{self.url}/crates"})
        write_tree(
            self.folder, {"config.json": config, page: lines + "\n", f"crates/{name}/{version}/download": archive}
        )

    def add_go_module(self, module, version, source):
        manifest = f"module {module}\n\ngo 1.18\n"
        files = {
            "list": version + "\n",
            f"{version}.info": json.dumps({"Version": version}),
            f"{version}.mod": manifest,
            f"{version}.zip": zipped({f"{module}@{version}/go.mod": manifest, f"{module}@{version}/x.go": source}),
        }
        write_tree(self.folder / module / "@v", files)


def tar(files, top):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def wheel(folder, name, version, source="", requires=(), script=""):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if script:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {name}:main\n"
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    file = f"{name}-{version}-py3-none-any.whl"
    return write_tree(folder, {file: zipped(files)}) / file
