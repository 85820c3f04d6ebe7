"""Go."""

from catalog.toolset import Toolset
from protocol.grants import Grants, Network

go = Toolset(
    "go",
    markers=("go.mod", "go.work"),
    programs=("go",),
    install="See https://go.dev/dl/ for how to install it.",
    is_ecosystem=True,
    grants=Grants(
        network=Network.LISTED,
        hosts=("proxy.golang.org:443", "sum.golang.org:443"),
        caches=("~/go/pkg", "$GOPATH/pkg", "$GOMODCACHE", "~/.cache/go-build", "$XDG_CACHE_HOME/go-build", "$GOCACHE"),
        settings=("~/.config/go/env", "$XDG_CONFIG_HOME/go/env"),
        mirror_variables=("GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE", "GOINSECURE", "GOFLAGS"),
    ),
)
