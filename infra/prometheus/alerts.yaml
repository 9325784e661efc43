groups:
  - name: wattsift
    rules:
      - alert: WattsiftNotRunning
        expr: absent(wattsift_lag_records)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No worker owns a partition. Run `wattsift doctor`.
      - alert: WattsiftInputLost
        # A worker detects the loss at start-up, often before the first scrape, so `increase` alone would miss it.
        expr: increase(wattsift_lost_offsets_total[1h]) > 0 or (wattsift_lost_offsets_total > 0 unless wattsift_lost_offsets_total offset 1h)
        labels: {severity: page}
        annotations:
          summary: Retention deleted unread input. The offsets are in dead-letters, under input_lost.
      - alert: WattsiftPartitionFailing
        expr: increase(wattsift_partition_failures_total[10m]) > 10
        labels: {severity: page}
        annotations:
          summary: Partitions are failing and recovering repeatedly. The worker's log has the cause.
      - alert: WattsiftFallingBehind
        expr: max by (agent) (wattsift_lag_records) > 100000
        for: 10m
        labels: {severity: page}
        annotations:
          summary: A partition has a high consumer lag. Add workers, or look for a producer with an excessive rate.
      - alert: WattsiftSlow
        expr: histogram_quantile(0.99, sum by (agent, le) (rate(wattsift_latency_seconds_bucket[5m]))) > 5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The 99th percentile of the latency from input to output exceeds 5 s.
      - alert: WattsiftCheckpointStale
        expr: max by (agent) (wattsift_checkpoint_age_seconds) > 300
        labels: {severity: ticket}
        annotations:
          summary: Checkpoints are not being written to Redis. Output is unaffected, but recovery is slower.
      - alert: WattsiftBadInput
        expr: |
          sum by (agent) (rate(wattsift_readings_total{outcome=~"late|rejected"}[15m]))
            / sum by (agent) (rate(wattsift_readings_total[15m])) > 0.01
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Over 1% of readings are late or rejected. See `wattsift tail dead-letters`.
