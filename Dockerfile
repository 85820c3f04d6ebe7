# Stockade and a small set of toolchains. compose.yaml has the options that it needs to run.
ARG BASE=debian:trixie-slim
FROM ${BASE}
LABEL org.opencontainers.image.licenses="MIT AND LGPL-3.0-only" \
    org.opencontainers.image.description="Stockade, under the MIT licence. Its library pyte is under the LGPL 3: source and licence are in /opt/stockade. Debian's packages have theirs in /usr/share/doc."

# More Debian packages, such as "gcc g++ golang-go".
ARG PACKAGES=""
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates file git jq make nodejs npm openssh-client \
        python-is-python3 python3 python3-pip python3-venv ripgrep ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

RUN pip install --no-cache-dir --break-system-packages --root-user-action=ignore uv

COPY . /usr/src/stockade
RUN cd /usr/src/stockade \
    && SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt UV_PROJECT_ENVIRONMENT=/opt/stockade \
        uv sync --frozen --no-dev --no-editable --no-cache --python /usr/bin/python3 \
    && ln -s /opt/stockade/bin/stockade /usr/local/bin/stockade \
    && install -m 755 deploy/serve /usr/local/bin/stockade-serve \
    && rm -r /usr/src/stockade

# The uid is chosen at run time, and a new volume takes its mode from here. Stockade's folders inside are 0700.
RUN install -d -m 1777 /home/stockade /home/stockade/.cache
ENV HOME=/home/stockade USER=stockade LANG=C.UTF-8 STOCKADE_PORT=8765 STOCKADE_UI_PORT=8760
USER 1000:1000

HEALTHCHECK --interval=10s --timeout=20s --start-period=60s \
    CMD ["python3", "-I", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['STOCKADE_PORT'])); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
CMD ["stockade-serve"]
