# Three members on one machine, to try things out: no TLS, no auth, and ports on loopback only.
#
#   docker compose -f deploy/compose.yaml up --wait
name: quoin

x-member: &member
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  user: "65532:65532"
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  healthcheck:
    test: [CMD, quoin, status]
    interval: 5s
  command:
    - serve
    - --data-dir=/var/lib/quoin
    - --listen-client-urls=http://0.0.0.0:2379
    - --listen-peer-urls=http://0.0.0.0:2380
    - --initial-cluster=one=http://one:2380,two=http://two:2380,three=http://three:2380
    - --auto-compaction-retention=24h

services:
  one:
    <<: *member
    environment:
      ETCD_NAME: one
      ETCD_ADVERTISE_CLIENT_URLS: http://one:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://one:2380
    ports: ["127.0.0.1:2379:2379"]
    volumes: ["one:/var/lib/quoin"]
  two:
    <<: *member
    environment:
      ETCD_NAME: two
      ETCD_ADVERTISE_CLIENT_URLS: http://two:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://two:2380
    ports: ["127.0.0.1:22379:2379"]
    volumes: ["two:/var/lib/quoin"]
  three:
    <<: *member
    environment:
      ETCD_NAME: three
      ETCD_ADVERTISE_CLIENT_URLS: http://three:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://three:2380
    ports: ["127.0.0.1:32379:2379"]
    volumes: ["three:/var/lib/quoin"]

volumes:
  one:
  two:
  three:
