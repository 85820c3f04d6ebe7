"""Where each program keeps its sign-in, and what its sandbox is granted."""

from msgspec import Struct

from catalog.toolset import Declaration
from protocol.grants import GitMode, Grants, Network
from protocol.levels import Access


class Forge(Struct, frozen=True, kw_only=True):
    program: str
    install: str
    public_host: str
    public_api: tuple[str, ...]
    host_variables: tuple[str, ...]
    cloud_variables: tuple[str, ...] = ()
    """The token variables for the hosts that `is_cloud`."""
    server_variables: tuple[str, ...]
    """Those for any other host."""
    token_key: str
    """In a host's section of the config."""
    token_command: tuple[str, ...]
    """Prints the token of the host that follows it, also from the desktop's keyring."""
    folder_variable: str
    folder_name: str
    config_name: str
    quiet: tuple[tuple[str, str], ...]
    """Variables that turn off prompts, update checks and telemetry."""
    sign_in: str

    def is_cloud(self, host: str) -> bool:
        """Whether GitHub itself runs this host, which then has its API on a host of its own."""
        return self is GITHUB and (host == self.public_host or host.endswith(".ghe.com"))

    @property
    def config_templates(self) -> tuple[str, ...]:
        """In the program's own order of precedence."""
        folders = (f"${self.folder_variable}", f"$XDG_CONFIG_HOME/{self.folder_name}", f"~/.config/{self.folder_name}")
        return tuple(f"{folder}/{self.config_name}" for folder in folders)

    def tool(self, *, hosts: tuple[str, ...] = ()) -> Declaration:
        """For one that reads."""
        grants = Grants(
            network=Network.LISTED,
            hosts=self.public_api + hosts,
            forge=self.program,
            git=GitMode.READ,
        )
        return Declaration(access=Access.READ, programs=(self.program,), install=self.install, grants=grants)


GITHUB = Forge(
    program="gh",
    install="Install GitHub's CLI: https://cli.github.com",
    public_host="github.com",
    public_api=("api.github.com:443",),
    host_variables=("GH_HOST",),
    cloud_variables=("GH_TOKEN", "GITHUB_TOKEN"),
    server_variables=("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
    token_key="oauth_token",
    token_command=("auth", "token", "--hostname"),
    folder_variable="GH_CONFIG_DIR",
    folder_name="gh",
    config_name="hosts.yml",
    quiet=(("GH_PROMPT_DISABLED", "1"), ("GH_NO_UPDATE_NOTIFIER", "1"), ("GH_TELEMETRY", "false"), ("GH_DEBUG", "0")),
    sign_in="run `gh auth login`, or give the agent GH_TOKEN",
)

GITLAB = Forge(
    program="glab",
    install="Install GitLab's CLI: https://gitlab.com/gitlab-org/cli",
    public_host="gitlab.com",
    public_api=("gitlab.com:443",),
    host_variables=("GITLAB_HOST", "GITLAB_URI", "GL_HOST"),
    server_variables=("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "OAUTH_TOKEN"),
    token_key="token",
    token_command=("config", "get", "token", "--host"),
    folder_variable="GLAB_CONFIG_DIR",
    folder_name="glab-cli",
    config_name="config.yml",
    quiet=(
        ("GLAB_CHECK_UPDATE", "false"),
        ("CHECK_UPDATE", "false"),
        ("GLAB_SEND_TELEMETRY", "false"),
        ("GLAB_DEBUG_HTTP", "false"),
    ),
    sign_in="run `glab auth login`, or give the agent GITLAB_TOKEN",
)

FORGES = {forge.program: forge for forge in (GITHUB, GITLAB)}
