# promtool test rules monitoring/alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: a worker that stays down pages, but a quick restart does not
    interval: 1m
    input_series:
      - series: up{job="muntin", instance="a"}
        values: 1 0 1 1 0x10
    alert_rule_test:
      - {alertname: MuntinWorkerDown, eval_time: 3m, exp_alerts: []}
      - alertname: MuntinWorkerDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page, job: muntin, instance: a}
            exp_annotations:
              summary: A worker does not answer Prometheus, or none is left.

  - name: a fleet with no worker left pages
    interval: 1m
    input_series:
      - series: up{job="muntin", instance="a"}
        values: 1 1 1 stale
    alert_rule_test:
      - {alertname: MuntinWorkerDown, eval_time: 2m, exp_alerts: []}
      - alertname: MuntinWorkerDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page, job: muntin}
            exp_annotations:
              summary: A worker does not answer Prometheus, or none is left.

  - name: a partition that stays unready pages
    interval: 1m
    input_series:
      - series: muntin_partition_ready{partition="0"}
        values: 0x10
      - series: muntin_partition_ready{partition="1"}
        values: 0 0 1x8
    alert_rule_test:
      - {alertname: MuntinPartitionUnavailable, eval_time: 4m, exp_alerts: []}
      - alertname: MuntinPartitionUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, partition: "0"}
            exp_annotations:
              summary: Partition 0 is still restoring or catching up, so its reads get 503.

  - name: lasting lag pages, but a spike does not
    interval: 1m
    input_series:
      - series: muntin_lag_seconds{partition="0"}
        values: 0+60x10
      - series: muntin_lag_seconds{partition="1"}
        values: 0 90 90 0x7
    alert_rule_test:
      - {alertname: MuntinFeaturesStale, eval_time: 4m, exp_alerts: []}
      - alertname: MuntinFeaturesStale
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: page, partition: "0"}
            exp_annotations:
              summary: Partition 0 is more than a minute behind its input.

  - name: lost input pages at once
    interval: 1m
    input_series:
      - series: muntin_lost_messages_total
        values: 0x4 12x5
    alert_rule_test:
      - {alertname: MuntinInputLost, eval_time: 4m, exp_alerts: []}
      - alertname: MuntinInputLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Kafka deleted messages before they were read. Replay that period from your history.

  - name: server errors page, but callers' mistakes do not
    interval: 1m
    input_series:
      - series: muntin_request_seconds_count{route="features", status="200"}
        values: 0+100x30
      - series: muntin_request_seconds_count{route="features", status="400"}
        values: 0+100x30
      - series: muntin_request_seconds_count{route="features", status="503"}
        values: 0x14 50+50x15
    alert_rule_test:
      - {alertname: MuntinReadsFailing, eval_time: 14m, exp_alerts: []}
      - alertname: MuntinReadsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: More than 5% of reads fail.

  - name: slow reads open a ticket
    interval: 1m
    input_series:
      - series: muntin_request_seconds_bucket{route="features", le="0.01"}
        values: 0+100x14 1490+90x20
      - series: muntin_request_seconds_bucket{route="features", le="1.0"}
        values: 0+100x35
      - series: muntin_request_seconds_bucket{route="features", le="+Inf"}
        values: 0+100x35
    alert_rule_test:
      - {alertname: MuntinReadsSlow, eval_time: 14m, exp_alerts: []}
      - alertname: MuntinReadsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: More than 1% of reads take over 50 ms.

  - name: a new dead letter opens a ticket, but old ones do not
    interval: 1m
    input_series:
      - series: muntin_dead_letters_total{source="payments"}
        values: 7x4 8x5
    alert_rule_test:
      - {alertname: MuntinDeadLetters, eval_time: 4m, exp_alerts: []}
      - alertname: MuntinDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: ticket, source: payments}
            exp_annotations:
              summary: Source payments has bad records. List them with `muntin dead-letters`.

  - name: constant rebalancing opens a ticket, but a deploy does not
    interval: 1m
    input_series:
      - series: muntin_rebalances_total
        values: 0 2 4x13 5+1x20
    alert_rule_test:
      - {alertname: MuntinRebalancingOften, eval_time: 14m, exp_alerts: []}
      - alertname: MuntinRebalancingOften
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Partitions keep moving. Look for a worker that restarts or pauses.

  - name: a jump in nulls opens a ticket, but a feature that is always sparse does not
    interval: 1m
    input_series:
      - series: muntin_served_values_total{feature="mean_1h"}
        values: 0+100x170
      - series: muntin_null_values_total{feature="mean_1h"}
        values: 0x129 90+90x40
      - series: muntin_served_values_total{feature="sparse_1h"}
        values: 0+100x170
      - series: muntin_null_values_total{feature="sparse_1h"}
        values: 0+90x170
    alert_rule_test:
      - {alertname: MuntinNullsJumped, eval_time: 129m, exp_alerts: []}
      - alertname: MuntinNullsJumped
        eval_time: 160m
        exp_alerts:
          - exp_labels: {severity: ticket, feature: mean_1h}
            exp_annotations:
              summary: mean_1h is null far more often than an hour ago.

  - name: an overfull Bloom filter opens a ticket
    interval: 1m
    input_series:
      - series: muntin_sketch_overflows_total{feature="seen_7d"}
        values: 0x4 3x5
    alert_rule_test:
      - {alertname: MuntinSketchOverflow, eval_time: 4m, exp_alerts: []}
      - alertname: MuntinSketchOverflow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: ticket, feature: seen_7d}
            exp_annotations:
              summary: seen_7d is past its capacity, so its false positives exceed its error.
