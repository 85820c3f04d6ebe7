# shellcheck shell=sh
# What the shims share. They lead PATH in a sandbox, so that scripts and hooks get the project's package manager too.

shims=${0%/*/*}

# real_program NAME: the first on PATH that is no shim.
real_program() (
    set -f
    IFS=:
    for folder in $PATH; do
        case $folder in "$shims"/*) continue ;; esac
        [ -f "$folder/$1" ] && [ -x "$folder/$1" ] && printf '%s\n' "$folder/$1" && return
    done
    return 1
)

# field FOLDER KEY: a string in that folder's package.json.
field() {
    [ -f "$1/package.json" ] && sed -n "s/.*\"$2\"[[:space:]]*:[[:space:]]*\"\([^\"]*\)\".*/\1/p" "$1/package.json" |
        head -n 1 | grep .
}

# nearest FOLDER KEY: the same, from the nearest package.json that has it.
nearest() {
    field "$1" "$2" || { [ -n "$1" ] && nearest "${1%/*}" "$2"; }
}

# Finding its usual store on another mount, pnpm would start one at the top of the workspace.
use_usual_store() {
    store=${pnpm_config_store_dir:-${PNPM_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/pnpm}/store}
    export npm_config_store_dir="$store" pnpm_config_store_dir="$store"
}

# use_prefix FOLDER: pnpm has settings of its own for global installs.
use_prefix() {
    for owner in npm pnpm; do
        export "${owner}_config_global_bin_dir=$1/bin" "${owner}_config_global_dir=$1/pnpm"
    done
}

# fetch PACKAGE FOLDER: installs it there, whole or not at all, since another call may be doing the same.
fetch() (
    mkdir -p "${2%/*}" && new=$(mktemp -d "$2.XXXXXX") && cd "$new" || exit
    trap 'rm -rf "$new"' EXIT
    unset npm_config_store_dir npm_config_global_bin_dir npm_config_global_dir # npm warns of them
    npm_config_registry=${npm_config_registry:-$COREPACK_NPM_REGISTRY} \
        npm install --global --prefix "$new" --no-audit --loglevel=error -- "$1" </dev/null >"$new/log" &&
        { mv -T "$new" "$2" 2>/dev/null || [ -d "$2" ]; }
)

# run_manager NAME ARGUMENT...: starts the version that `packageManager` names, or without one, any.
run_manager() {
    name=$1
    shift
    [ "$name" = pnpm ] && use_usual_store
    case "$name ${npm_config_prefix:+$*} " in pnpm*" -g "* | pnpm*" --global "*) use_prefix "${npm_config_prefix-}" ;; esac
    pin=$(nearest "$PWD" packageManager)
    case $pin in "$name"@*) pin=${pin#*@} ;; *) pin= ;; esac
    version=${pin%%+*}

    if program=$(real_program "$name" || real_program "${name}pkg"); then # Debian has `yarnpkg`
        # A pin such as `10` takes any 10.x.y.
        case $([ -z "$pin" ] || nearest "$(readlink -f "$program")" version). in
        "$version".*) exec "$program" "$@" ;;
        esac
    fi

    # Only Corepack checks a pin's hash. npm does the rest, as it takes ranges and needs no signature from a mirror.
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/node/corepack
    if [ "$pin" != "$version" ] && corepack=$(real_program corepack); then
        if [ -z "$COREPACK_NPM_REGISTRY" ] && [ ! -d "$cache/v1/$name/$version" ]; then
            registry=$(cd / && npm config get registry 2>/dev/null) && export COREPACK_NPM_REGISTRY="${registry%/}"
        fi
        COREPACK_HOME=$cache exec "$corepack" "$name" "$@"
    fi
    case $name@$version in yarn@[2-9]*) package=@yarnpkg/cli-dist ;; *) package=$name ;; esac
    folder=$cache/from-npm/$name-$(printf %s "${version:-latest}" | tr -c 'A-Za-z0-9.^~-' _)
    [ -d "$folder" ] || fetch "$package@${version:-latest}" "$folder" || {
        echo "$name: cannot fetch version ${version:-latest} with npm. Check \"packageManager\" in package.json." >&2
        exit 127
    }
    exec "$folder/bin/$name" "$@"
}
