"""JavaScript and TypeScript: node, npm, pnpm, yarn, tsc, ESLint and Prettier."""

from catalog.toolset import Toolset
from protocol.grants import Grants, Network

node = Toolset(
    "node",
    markers=("package.json",),
    programs=("npm",),
    install="Install Node.js and npm.",
    is_ecosystem=True,
    grants=Grants(
        network=Network.LISTED,
        # Corepack fetches Yarn from the third, and node-gyp fetches Node's headers from the last.
        hosts=("registry.npmjs.org:443", "registry.yarnpkg.com:443", "repo.yarnpkg.com:443", "nodejs.org:443"),
        caches=(
            "~/.npm",
            "~/.yarn/berry",
            "~/.local/share/pnpm/store",
            "$XDG_DATA_HOME/pnpm/store",
            "$PNPM_HOME/store",
            *(
                f"{folder}/{name}"
                for folder in ("~/.cache", "$XDG_CACHE_HOME")
                for name in ("yarn", "pnpm", "node-gyp", "node/corepack")
            ),
        ),
        settings=(
            "/etc/npmrc",
            "/usr/etc/npmrc",
            "/usr/local/etc/npmrc",
            "$NVM_BIN/../etc/npmrc",
            *("$NPM_CONFIG_GLOBALCONFIG", "$npm_config_globalconfig"),
            *("$NPM_CONFIG_PREFIX/etc/npmrc", "$npm_config_prefix/etc/npmrc"),
            "~/.npmrc",
            "$NPM_CONFIG_USERCONFIG",
            "$npm_config_userconfig",
            "~/.yarnrc",
            "~/.yarnrc.yml",
            *(
                f"{folder}/pnpm/{name}"
                for folder in ("~/.config", "$XDG_CONFIG_HOME")
                for name in ("rc", "config.yaml", "auth.ini")
            ),
        ),
        env=(("npm_config_update_notifier", "false"), ("npm_config_fund", "false")),
        mirror_variables=(
            "npm_config_*registry",
            "npm_config_cafile",
            "npm_config_userconfig",
            "npm_config_globalconfig",
            "npm_config_//*",
            "NODE_EXTRA_CA_CERTS",
            "pnpm_config_*registry",
            "pnpm_config_minimum_release_age*",
            "YARN_REGISTRY",
            "YARN_NPM_REGISTRY_SERVER",
            "COREPACK_NPM_REGISTRY",
            "npm_config_nodedir",
        ),
    ),
    hint="Node tools use the project's node_modules/.bin by themselves.",
)
