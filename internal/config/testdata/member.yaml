name: a
data-dir: /var/lib/quoin
listen-client-urls: https://127.0.0.1:2379,http://127.0.0.1:4001
advertise-client-urls: https://a.example:2379
listen-peer-urls: http://127.0.0.1:2380
initial-advertise-peer-urls: http://a.example:2380
initial-cluster: a=http://a.example:2380,b=http://b.example:2380
election-timeout: 2000
snapshot-count: 20000
quota-backend-bytes: 8589934592
watch-progress-notify-interval: 5000000000
auto-compaction-retention: 1
enable-pprof: true
strict-reconfig-check: false
log-outputs: [stderr, stdout]
client-transport-security:
  cert-file: server.pem
  key-file: server-key.pem
  trusted-ca-file: ca.pem
  client-cert-auth: true
