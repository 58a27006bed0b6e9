# For `promtool test rules`: a sick member sets off every alert, and a sound one none.
rule_files: [../../../deploy/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="quoin"}', values: 0+0x60}
      - {series: 'etcd_server_has_leader{job="quoin"}', values: 0+0x60}
      - {series: 'quoin_member_fenced{job="quoin"}', values: 1+0x60}
      - {series: 'quoin_member_halted{job="quoin"}', values: 1+0x60}
      - {series: 'etcd_server_leader_changes_seen_total{job="quoin"}', values: 0+1x60}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="quoin",le="1"}', values: 0+1x60}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="quoin",le="+Inf"}', values: 0+1x60}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{job="quoin"}', values: 90+0x60}
      - {series: 'etcd_server_quota_backend_bytes{job="quoin"}', values: 100+0x60}
      - {series: 'quoin_tls_certificate_expiry_days{job="quoin"}', values: 3+0x60}
      - {series: 'quoin_backup_age_seconds{job="quoin"}', values: 200000+60x60}
      - {series: 'quoin_backup_failures_total{job="quoin"}', values: 0+1x60}
      - {series: 'quoin_log_dropped_lines_total{job="quoin"}', values: 0+1x60}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: [{value: 11}]
  - interval: 1m
    input_series:
      - {series: 'up{job="quoin"}', values: 1+0x60}
      - {series: 'etcd_server_has_leader{job="quoin"}', values: 1+0x60}
      - {series: 'quoin_member_fenced{job="quoin"}', values: 0+0x60}
      - {series: 'quoin_member_halted{job="quoin"}', values: 0+0x60}
      - {series: 'etcd_server_leader_changes_seen_total{job="quoin"}', values: 9+0x60}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="quoin",le="0.008"}', values: 0+1x60}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="quoin",le="+Inf"}', values: 0+1x60}
      - {series: 'etcd_mvcc_db_total_size_in_bytes{job="quoin"}', values: 10+0x60}
      - {series: 'etcd_server_quota_backend_bytes{job="quoin"}', values: 100+0x60}
      - {series: 'quoin_tls_certificate_expiry_days{job="quoin"}', values: 300+0x60}
      - {series: 'quoin_backup_age_seconds{job="quoin"}', values: 0+60x60}
      - {series: 'quoin_backup_failures_total{job="quoin"}', values: 2+0x60}
      - {series: 'quoin_log_dropped_lines_total{job="quoin"}', values: 2+0x60}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 1h
        exp_samples: []
