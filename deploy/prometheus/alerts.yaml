# Prometheus alerting rules. They expect one scrape job per cluster, with "quoin" in its name.
groups:
  - name: quoin
    rules:
      - alert: QuoinMemberDown
        expr: up{job=~".*quoin.*"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not responding. Run quoin status."

      - alert: QuoinNoLeader
        expr: etcd_server_has_leader{job=~".*quoin.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no leader and cannot accept writes. Run quoin status."

      - alert: QuoinMemberFenced
        expr: quoin_member_fenced == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is fenced and is not serving clients: its state has diverged or is corrupt. Stop it and run quoin repair."

      - alert: QuoinMemberHalted
        expr: quoin_member_halted == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has halted at a log entry that it cannot read. Upgrade it."

      - alert: QuoinMemberShortOfRoom
        expr: quoin_member_short == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lacks disk or memory and is not serving clients. Run quoin doctor to see how much it needs."

      - alert: QuoinLogDamaged
        expr: quoin_log_damaged == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found damage in its Raft log. Check its disk, and run quoin doctor."

      - alert: QuoinLeaderFlapping
        expr: max by (job) (increase(etcd_server_leader_changes_seen_total{job=~".*quoin.*"}[15m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader keeps changing. Run quoin doctor."

      - alert: QuoinSlowFsync
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{job=~".*quoin.*"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fsync is slow on {{ $labels.instance }}. Check its disk."

      - alert: QuoinQuotaNearlyFull
        expr: max by (job) (etcd_mvcc_db_total_size_in_bytes{job=~".*quoin.*"} / etcd_server_quota_backend_bytes) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store is near its quota. Compact, delete keys or raise --quota-backend-bytes."

      - alert: QuoinCertificateExpiring
        expr: quoin_tls_certificate_expiry_days < 14
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.use }} certificate of {{ $labels.instance }} expires within two weeks."

      # Three times the default --backup-interval.
      - alert: QuoinBackupOld
        expr: quoin_backup_age_seconds > 3 * 3600
        labels: {severity: critical}
        annotations:
          summary: "The last good backup is over three hours old. Run quoin doctor."

      - alert: QuoinBackupFailing
        expr: increase(quoin_backup_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to write backups. See its log for the cause."

      - alert: QuoinLogLinesDropped
        expr: increase(quoin_log_dropped_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping log lines. Check its log collector or log disk."
