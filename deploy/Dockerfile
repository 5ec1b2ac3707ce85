# From the repository's root: docker build -f deploy/Dockerfile -t leveret .
# The base is any image with Python 3.11 or newer and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/source/deploy/wheels
WORKDIR /source
RUN python3 -m venv /opt/leveret
COPY deploy deploy
# Where this fails, Leveret is installed as plain Python.
RUN [ -d deploy/wheels ] || { apt-get update -qq && apt-get install -qq --no-install-recommends gcc libc6-dev make; } || true
# The dependencies have a layer of their own. After `make wheels`, they need no network.
COPY pyproject.toml .
RUN if [ -d deploy/wheels ]; then /opt/leveret/bin/pip config --site set global.no-index true; fi \
    && python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > requirements.txt \
    && /opt/leveret/bin/pip install --quiet --requirement requirements.txt
COPY . .
RUN /opt/leveret/bin/pip install --quiet --no-deps . && /opt/leveret/bin/pip uninstall --quiet --yes pip setuptools

FROM ${BASE_IMAGE}
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/leveret --shell /usr/sbin/nologin leveret \
    && install -d -o leveret -g leveret -m 700 /var/lib/leveret /var/lib/leveret-secret
COPY --from=build /opt/leveret /opt/leveret
ENV PATH=/opt/leveret/bin:/usr/local/bin:/usr/bin:/bin \
    LEVERET_DATA_DIR=/var/lib/leveret \
    LEVERET_AMQP=*:5672 \
    LEVERET_HTTP=*:15672 \
    LEVERET_PEER_LISTEN=*:25672
USER 10001:10001
VOLUME /var/lib/leveret
EXPOSE 5672 15672
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s \
    CMD ["python", "-IS", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:15672/ready')"]
ENTRYPOINT ["leveret"]
CMD ["serve"]
