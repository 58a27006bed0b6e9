# Prometheus alerting rules. They expect one scrape job per cluster, with "quoin" in its name.
# An alert that says the same as one of quoin doctor's findings has its code, so group by job and code to be told once.
groups:
  - name: quoin
    rules:
      # The leader reports the findings once a minute, or each member while there is none. The three minutes carry a
      # finding over a change of leader, so it must last about two minutes to be critical, and twelve to be a warning.
      - alert: QuoinCriticalFinding
        expr: max by (namespace, job, code) (max_over_time(quoin_findings{severity="critical"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has the critical finding {{ $labels.code }}. Run quoin doctor for its cause and remedy."

      - alert: QuoinWarningFinding
        expr: max by (namespace, job, code) (max_over_time(quoin_findings{severity="warning"}[3m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has the finding {{ $labels.code }}. Run quoin doctor for its cause and remedy."

      - alert: QuoinNotScraped
        expr: absent(up{job=~".*quoin.*"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No scrape job has quoin in its name, so most of Quoin's alerts cannot fire."

      # A member that nobody can scrape reports no finding, so this is all that tells of a cluster that is gone.
      - alert: QuoinMajorityDown
        expr: avg by (namespace, job) (up{job=~".*quoin.*"}) <= 0.5
        for: 3m
        labels: {severity: critical, code: member-down}
        annotations:
          summary: "Half or more of the members of {{ $labels.job }} are not responding. Run quoin status."

      - alert: QuoinMemberDown
        expr: up{job=~".*quoin.*"} == 0
        for: 3m
        labels: {severity: warning, code: member-down}
        annotations:
          summary: "{{ $labels.instance }} is not responding. Run quoin status."

      - alert: QuoinNoLeader
        expr: etcd_server_has_leader{job=~".*quoin.*"} == 0
        for: 1m
        labels: {severity: critical, code: no-leader}
        annotations:
          summary: "{{ $labels.instance }} has no leader and cannot accept writes. Run quoin status."

      - alert: QuoinMemberFenced
        expr: quoin_member_fenced == 1
        labels: {severity: critical, code: fenced}
        annotations:
          summary: "{{ $labels.instance }} is fenced and is not serving clients: its state has diverged or is corrupt. Stop it and run quoin repair."

      - alert: QuoinMemberHalted
        expr: quoin_member_halted == 1
        labels: {severity: critical, code: halted}
        annotations:
          summary: "{{ $labels.instance }} has halted at a log entry that it cannot read. Upgrade it."

      - alert: QuoinMemberShortOfRoom
        expr: quoin_member_short == 1
        labels: {severity: critical, code: short-of-room}
        annotations:
          summary: "{{ $labels.instance }} lacks disk or memory and is not serving clients. Run quoin doctor to see how much it needs."

      - alert: QuoinLogDamaged
        expr: quoin_log_damaged == 1
        labels: {severity: warning, code: log-damaged}
        annotations:
          summary: "{{ $labels.instance }} has found damage in its Raft log. Check its disk, and run quoin doctor."

      - alert: QuoinAlarm
        expr: max by (namespace, job, type) (quoin_alarm) == 1
        labels: {severity: critical, code: alarm}
        annotations:
          summary: "{{ $labels.job }} has the {{ $labels.type }} alarm and refuses writes. Run quoin doctor."

      - alert: QuoinLeaderFlapping
        expr: max by (namespace, job) (increase(etcd_server_leader_changes_seen_total{job=~".*quoin.*"}[15m])) > 5
        for: 5m
        labels: {severity: warning, code: flapping-leader}
        annotations:
          summary: "The leader keeps changing. Run quoin doctor."

      - alert: QuoinSlowFsync
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{job=~".*quoin.*"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning, code: slow-fsync}
        annotations:
          summary: "Fsync is slow on {{ $labels.instance }}. Check its disk."

      - alert: QuoinQuotaNearlyFull
        expr: max by (namespace, job) (etcd_mvcc_db_total_size_in_bytes{job=~".*quoin.*"} / etcd_server_quota_backend_bytes) > 0.85
        for: 5m
        labels: {severity: warning, code: quota-near}
        annotations:
          summary: "The store is near its quota. Compact, delete keys or raise --quota-backend-bytes."

      - alert: QuoinIndexNearlyFull
        expr: quoin_index_bytes / quoin_index_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning, code: index-near}
        annotations:
          summary: "The key index of {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its limit. Compact, delete keys or raise --memory-budget."

      # Twice the most that a member keeps in reserve.
      - alert: QuoinDiskLow
        expr: quoin_disk_free_bytes < 2 ^ 30
        for: 5m
        labels: {severity: warning, code: disk-low}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left, and stops serving before that is gone. Make room, or compact."

      # It must still be falling, so that one large write does not pass for a trend.
      - alert: QuoinDiskFillingUp
        expr: predict_linear(quoin_disk_free_bytes[1h], 4 * 3600) < 0 and predict_linear(quoin_disk_free_bytes[15m], 8 * 3600) < 0
        for: 20m
        labels: {severity: warning, code: disk-low}
        annotations:
          summary: "At the rate of the last hour, the disk of {{ $labels.instance }} is full within four hours. Run quoin top."

      - alert: QuoinCertificateExpiring
        expr: quoin_tls_certificate_expiry_days < 14
        labels: {severity: warning, code: certificate-expiry}
        annotations:
          summary: "The {{ $labels.use }} certificate of {{ $labels.instance }} expires within two weeks."

      # Three times the default --backup-interval.
      - alert: QuoinBackupOld
        expr: quoin_backup_age_seconds > 3 * 3600
        labels: {severity: critical, code: backup-failing}
        annotations:
          summary: "The last good backup is over three hours old. Run quoin doctor."

      - alert: QuoinBackupFailing
        expr: increase(quoin_backup_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning, code: backup-failing}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to write backups. See its log for the cause."

      - alert: QuoinLogLinesDropped
        expr: increase(quoin_log_dropped_lines_total[10m]) > 0
        labels: {severity: warning, code: log-dropped}
        annotations:
          summary: "{{ $labels.instance }} is dropping log lines. Check its log collector or log disk."

      - alert: QuoinAuditLinesLost
        expr: increase(quoin_audit_lines_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is losing lines of its audit log. Check that log's disk."
