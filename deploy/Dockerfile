# From the repository's root: docker build -f deploy/Dockerfile -t leveret .
# The base is any image with Python 3.11 or newer, its headers and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# With `true`, Leveret is not compiled. That needs no compiler and builds quickly, but runs more slowly.
ARG PLAIN_PYTHON=false
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/source/deploy/wheels
WORKDIR /source
COPY deploy deploy
RUN [ "$PLAIN_PYTHON" = true ] || command -v cc \
    || { [ ! -d deploy/wheels ] && apt-get update -qq && apt-get install -qq --no-install-recommends gcc libc6-dev make; } \
    || { echo "There is no C compiler: use a base with one, or delete deploy/wheels, or set PLAIN_PYTHON=true"; exit 1; }
# The dependencies have a layer of their own. After `make wheels`, they need no network.
COPY pyproject.toml .
RUN python3 -m venv /opt/leveret \
    && if [ -d deploy/wheels ]; then /opt/leveret/bin/pip config --site set global.no-index true; fi \
    && python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > requirements.txt \
    && /opt/leveret/bin/pip install --quiet --requirement requirements.txt
COPY . .
RUN if [ "$PLAIN_PYTHON" = true ]; then export LEVERET_NO_COMPILE=1; fi \
    && /opt/leveret/bin/pip install --verbose --no-deps . \
    && /opt/leveret/bin/pip uninstall --quiet --yes pip setuptools \
    && install -m 755 deploy/entrypoint /opt/leveret/bin/leveret
RUN [ "$PLAIN_PYTHON" = true ] \
    || /opt/leveret/bin/python -Pc 'from leveret.broker.server.process import is_compiled; exit(not is_compiled())' \
    || { echo "Leveret could not be compiled, as the step above explains. To do without, set PLAIN_PYTHON=true"; exit 1; }

FROM ${BASE_IMAGE}
# A new volume takes its owner and mode from the folder that it is mounted on. As in RabbitMQ's image, any user will do.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/leveret --shell /usr/sbin/nologin leveret \
    && groupadd --non-unique --gid 999 rabbitmq \
    && useradd --non-unique --system --uid 999 --gid 999 --no-create-home --home-dir /var/lib/rabbitmq rabbitmq \
    && install -d -o leveret -g leveret -m 700 /var/lib/leveret-secret \
    && install -d -o leveret -g leveret -m 1777 /var/lib/leveret \
    && install -d -o 999 -g 999 -m 1777 /var/lib/rabbitmq /etc/rabbitmq /etc/rabbitmq/conf.d \
    && for name in docker-entrypoint.sh leveret rabbitmq-server rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins \
        rabbitmq-queues rabbitmq-streams rabbitmq-upgrade; do ln -s /opt/leveret/bin/leveret /usr/local/bin/$name; done
COPY --from=build /opt/leveret /opt/leveret
ENV PATH=/opt/leveret/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    HOME=/var/lib/rabbitmq \
    LEVERET_RABBITMQ_CONFIG=/etc/rabbitmq \
    LEVERET_CONTROL_FILE=/dev/shm/leveret-control \
    LEVERET_PEER_LISTEN=*:25672
# There is no USER: the entry point needs root to make its folder in a volume, and then gives that up.
VOLUME /var/lib/leveret
EXPOSE 5672 15672 15692
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["python", "-IS", "-c", \
    "import json, os; from urllib.request import *; control = json.load(open(os.environ['LEVERET_CONTROL_FILE'])); build_opener(ProxyHandler({})).open(control['url'] + '/ready')"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["serve"]
