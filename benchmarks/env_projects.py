"""Starts a Django site and a Vite app from the user's `.env`, with `--hands-free` and no flag for the file.

    .venv/bin/python -m benchmarks.env_projects

It needs PyPI and the npm registry. It fails unless each serves its page, with the harmless settings and no secret.
"""

import re
import tempfile
from pathlib import Path

from tests.harness import Agent, Daemon, eventually, write_tree
from tests.secrets.support import VALUE, save

DJANGO_ENV = f"""# Local settings
DEBUG=on
SECRET_KEY='django-insecure-{VALUE}$#%'
ALLOWED_HOSTS=localhost,127.0.0.1
DATABASE_URL=sqlite:///local.sqlite3
CACHE_URL=locmemcache://
EMAIL_URL=smtp+tls://me:{VALUE}@smtp.example.invalid:587
LANGUAGE_CODE=de
TIME_ZONE=Europe/Berlin
STRIPE_KEY=sk_test_{VALUE}
"""
# As in django-environ's quick start.
DJANGO_SETTINGS = """
import environ
env = environ.Env()
environ.Env.read_env(BASE_DIR / ".env")
DEBUG, SECRET_KEY, ALLOWED_HOSTS = env.bool("DEBUG"), env("SECRET_KEY"), env.list("ALLOWED_HOSTS")
DATABASES, CACHES, MAIL = {"default": env.db()}, {"default": env.cache()}, env.email()
LANGUAGE_CODE, TIME_ZONE = env("LANGUAGE_CODE"), env("TIME_ZONE")
"""
VITE_ENV = f"VITE_APP_TITLE=First title\nVITE_API_URL=https://api.example.invalid/v1\nDB_PASSWORD={VALUE}\n"


def _page(agent: Agent, url: str) -> str:
    return agent.call("Exec", command="curl", args=["--silent", url]).text


def django(agent: Agent) -> None:
    agent.ok("PipInstall", packages=["django", "django-environ"])
    agent.ok("Exec", command=".venv/bin/django-admin", args=["startproject", "site_", "."])
    settings = agent.root / "site_/settings.py"
    settings.write_text(re.sub(r"(?m)^SECRET_KEY.*", "", settings.read_text()) + DJANGO_SETTINGS)
    write_tree(agent.root, {".env": DJANGO_ENV})
    agent.ok("Exec", command=".venv/bin/python", args=["manage.py", "migrate"])
    assert (agent.root / "local.sqlite3").exists()
    agent.call("Exec", command=".venv/bin/python", args=["manage.py", "runserver"], background=True)
    eventually(lambda: "Benutzername" in _page(agent, "http://localhost:8000/admin/login/"))
    code = "from django.conf import settings; open('key', 'w').write(settings.SECRET_KEY)"
    agent.ok("Exec", command=".venv/bin/python", args=["manage.py", "shell", "-c", code])
    assert (agent.root / "key").read_text().startswith("django-insecure-stockadeplaceholder")


def vite(agent: Agent) -> None:
    write_tree(agent.root, {"package.json": "{}"})
    agent.ok("Exec", command="npx", args=["--yes", "create-vite@6", "app", "--template", "react"])
    agent.ok("NpmInstall", cwd="app")
    page = agent.root / "app/index.html"
    page.write_text(re.sub("<title>.*</title>", "<title>%VITE_APP_TITLE% %VITE_API_URL%</title>", page.read_text()))
    write_tree(agent.root, {"app/.env": VITE_ENV})
    agent.call("NpmRun", script="dev", cwd="app", background=True)
    eventually(lambda: "First title https://api.example.invalid/v1" in _page(agent, "http://localhost:5173/"))
    save(agent.root / "app/.env", VITE_ENV.replace("First", "Second"))  # Vite restarts by itself
    eventually(lambda: "Second title" in _page(agent, "http://localhost:5173/"))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder, "home"), "[limits]\npromote_after_s = 600\n")
        try:
            for project in (django, vite):
                (root := Path(folder, project.__name__)).mkdir()
                project(daemon.connect(root, "--hands-free", approve=None))
                print(f"{project.__name__}: started from its .env", flush=True)
        finally:
            daemon.close()


if __name__ == "__main__":
    main()
