# Three nodes on this machine: docker compose -f deploy/docker-compose.yml up --build -d
# AMQP is on 127.0.0.1:5672-5674 and the console on 127.0.0.1:15672-15674, both as guest/guest.

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      - BASE_IMAGE
      - PLAIN_PYTHON
  user: "10001:10001"
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:  # The image's own check, which asks for /ready.
    interval: 5s
    retries: 3
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-environment: &environment
  LEVERET_PEERS: n0=n0:25672,n1=n1:25672,n2=n2:25672
  # Whichever node starts first makes it, in a volume that they share.
  LEVERET_CLUSTER_SECRET_FILE: /var/lib/leveret-secret/secret
  # To a container, the host is another machine. Replace guest before publishing ports beyond 127.0.0.1.
  LEVERET_ALLOW_REMOTE_GUEST: "true"

services:
  n0:
    <<: *node
    environment:
      <<: *environment
      LEVERET_NAME: n0
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["n0:/var/lib/leveret", "secret:/var/lib/leveret-secret"]
  n1:
    <<: *node
    environment:
      <<: *environment
      LEVERET_NAME: n1
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["n1:/var/lib/leveret", "secret:/var/lib/leveret-secret"]
  n2:
    <<: *node
    environment:
      <<: *environment
      LEVERET_NAME: n2
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["n2:/var/lib/leveret", "secret:/var/lib/leveret-secret"]

volumes:
  n0:
  n1:
  n2:
  secret:
