# promtool test rules infra/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy worker fires no alert
    interval: 1m
    input_series:
      - {series: 'wattsift_lag_records{agent="power"}', values: 50x60}
      - {series: 'wattsift_lost_offsets_total{agent="power"}', values: 0x60}
      - {series: 'wattsift_checkpoint_age_seconds{agent="power"}', values: 20x60}
      - {series: 'wattsift_readings_total{agent="power",outcome="used"}', values: 0+1000x60}
      - {series: 'wattsift_readings_total{agent="power",outcome="late"}', values: 0+1x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 50m, exp_samples: []}
  - name: an unhealthy worker fires every alert except WattsiftNotRunning
    interval: 1m
    input_series:
      - {series: 'wattsift_lag_records{agent="power"}', values: 500000x60}
      - {series: 'wattsift_lost_offsets_total{agent="power"}', values: 7x60}
      - {series: 'wattsift_partition_failures_total{agent="power"}', values: 0+5x60}
      - {series: 'wattsift_checkpoint_age_seconds{agent="power"}', values: 0+60x60}
      - {series: 'wattsift_latency_seconds_bucket{agent="power",le="5.0"}', values: 0x60}
      - {series: 'wattsift_latency_seconds_bucket{agent="power",le="15.0"}', values: 0+9x60}
      - {series: 'wattsift_latency_seconds_bucket{agent="power",le="+Inf"}', values: 0+9x60}
      - {series: 'wattsift_readings_total{agent="power",outcome="used"}', values: 0+1000x60}
      - {series: 'wattsift_readings_total{agent="power",outcome="late"}', values: 0+100x60}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 50m, exp_samples: [{labels: "{}", value: 6}]}
  - name: a missing worker fires WattsiftNotRunning
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="WattsiftNotRunning"}', value: 1}]
