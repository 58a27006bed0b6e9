scope: test
name: ${name}
restapi:
  listen: ${rest}
  connect_address: ${rest}
etcd3:
  hosts: ${hosts}
  use_proxies: true
  username: patroni
  password: pw
bootstrap:
  dcs: {ttl: 30, loop_wait: 1, retry_timeout: 10}
  initdb: [no-sync, {auth: trust}, {locale: C}]
postgresql:
  listen: ${postgres}
  connect_address: ${postgres}
  bin_dir: ${bin}
  data_dir: ${dir}/data
  pgpass: ${dir}/pgpass
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
  basebackup: [no-sync, {checkpoint: fast}]
  parameters:
    unix_socket_directories: ${dir}
    fsync: "off"
watchdog:
  mode: "off"
