"""Python: the interpreter, pytest, pip, uv, ruff and mypy."""

from catalog.toolset import Toolset
from protocol.grants import Grants, Network

python = Toolset(
    "python",
    markers=("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile", "*.py"),
    programs=("python3", "python"),
    install="Install Python 3.",
    project_programs=True,
    is_ecosystem=True,
    grants=Grants(
        network=Network.LISTED,
        hosts=("pypi.org:443", "files.pythonhosted.org:443"),
        caches=("~/.cache/pip", "~/.cache/uv", "$XDG_CACHE_HOME/pip", "$XDG_CACHE_HOME/uv"),
        settings=(
            "/etc/pip.conf",
            "/etc/xdg/pip/pip.conf",
            "~/.pip/pip.conf",
            "~/.config/pip/pip.conf",
            "$XDG_CONFIG_HOME/pip/pip.conf",
            "$PIP_CONFIG_FILE",
            "/etc/uv/uv.toml",
            "~/.config/uv/uv.toml",
            "$XDG_CONFIG_HOME/uv/uv.toml",
            "$UV_CONFIG_FILE",
        ),
        mirror_variables=(
            "PIP_INDEX_URL",
            "PIP_EXTRA_INDEX_URL",
            "PIP_FIND_LINKS",
            "PIP_CONSTRAINT",
            "PIP_CERT",
            "PIP_TRUSTED_HOST",
            "PIP_NO_INDEX",
            "PIP_CONFIG_FILE",
            "UV_INDEX",
            "UV_DEFAULT_INDEX",
            "UV_INDEX_URL",
            "UV_EXTRA_INDEX_URL",
            "UV_FIND_LINKS",
            "UV_CONSTRAINT",
            "UV_CONFIG_FILE",
            "UV_NATIVE_TLS",
            "UV_SYSTEM_CERTS",
        ),
        env=(
            ("PIP_NO_INPUT", "1"),
            ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
            ("PIP_ROOT_USER_ACTION", "ignore"),
            ("UV_LINK_MODE", "copy"),  # the cache is another mount, which no hard link crosses
            ("UV_PYTHON_DOWNLOADS", "manual"),  # a `.venv` on a Python fetched in here would not work outside
        ),
    ),
    hint="Python tools use the project's .venv by themselves.",
)
