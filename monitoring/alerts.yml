groups:
  - name: muntin
    rules:
      - alert: MuntinWorkerDown
        expr: up{job="muntin"} == 0 or absent(up{job="muntin"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A worker does not answer Prometheus, or none is left.

      - alert: MuntinPartitionUnavailable
        expr: min by (partition) (muntin_partition_ready) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Partition {{ $labels.partition }} is still restoring or catching up, so its reads get 503.

      - alert: MuntinFeaturesStale
        expr: max by (partition) (muntin_lag_seconds) > 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Partition {{ $labels.partition }} is more than a minute behind its input.

      - alert: MuntinInputLost
        expr: sum(increase(muntin_lost_messages_total[15m])) > 0
        labels: {severity: page}
        annotations:
          summary: Kafka deleted messages before they were read. Replay that period from your history.

      - alert: MuntinReadsFailing
        expr: |
          sum(rate(muntin_request_seconds_count{route="features", status=~"5.."}[5m]))
            / sum(rate(muntin_request_seconds_count{route="features"}[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: More than 5% of reads fail.

      - alert: MuntinReadsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(muntin_request_seconds_bucket{route="features"}[5m]))) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: More than 1% of reads take over 50 ms.

      - alert: MuntinDeadLetters
        expr: sum by (source) (increase(muntin_dead_letters_total[10m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Source {{ $labels.source }} has bad records. List them with `muntin dead-letters`.

      - alert: MuntinRebalancingOften
        expr: increase(muntin_rebalances_total[15m]) > 10
        labels: {severity: ticket}
        annotations:
          summary: Partitions keep moving. Look for a worker that restarts or pauses.

      - alert: MuntinNullsJumped
        expr: |
          sum by (feature) (rate(muntin_null_values_total[10m])) / sum by (feature) (rate(muntin_served_values_total[10m]))
            - sum by (feature) (rate(muntin_null_values_total[1h] offset 1h))
            / sum by (feature) (rate(muntin_served_values_total[1h] offset 1h)) > 0.3
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.feature }} is null far more often than an hour ago."

      - alert: MuntinSketchOverflow
        expr: sum by (feature) (increase(muntin_sketch_overflows_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.feature }} is past its capacity, so its false positives exceed its error."
