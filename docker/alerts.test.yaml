# promtool test rules docker/alerts.test.yaml
rule_files: [alerts.yaml]

tests:
  - name: a healthy pipeline with a past raises nothing
    interval: 1m
    input_series:
      - series: 'up{job="tallyd", instance="a"}'
        values: 1x30
      - series: 'up{job="other", instance="b"}'
        values: 0x30
      - series: 'tallyd_partition_lag{projection="latency", topic="request-timings", partition="0"}'
        values: 200x30
      - series: 'tallyd_store_up{store="redis"}'
        values: 1x30
      - series: 'tallyd_projection_stopped{projection="latency"}'
        values: 0x30
      - series: 'tallyd_projection_problem{projection="latency", state="gap"}'
        values: 0x30
      - series: 'tallyd_records_total{projection="latency", outcome="applied"}'
        values: 0+1000x30
      - series: 'tallyd_records_total{projection="latency", outcome="rejected"}'
        values: 7x30
      - series: 'tallyd_fallback_answers_total{feature="ranking"}'
        values: 40x30
      - series: 'tallyd_http_request_duration_seconds_count{route="ranking", status="2xx"}'
        values: 0+1000x30
      - series: 'tallyd_http_request_duration_seconds_count{route="ranking", status="5xx"}'
        values: 0+1x30
      - series: 'tallyd_http_refused_total{instance="a"}'
        values: 3x30
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: a process that stops answering
    interval: 1m
    input_series:
      - series: 'up{job="tallyd-api", instance="a"}'
        values: 1x4 0x10
    alert_rule_test:
      - {alertname: TallydDown, eval_time: 5m, exp_alerts: []}
      - alertname: TallydDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: tallyd-api, instance: a}
            exp_annotations: {summary: "a does not answer. Read its log."}

  - name: the last worker leaves
    interval: 1m
    input_series:
      - series: 'tallyd_partition_lag{projection="latency", topic="request-timings", partition="0"}'
        values: 0x4 stale
    alert_rule_test:
      - {alertname: TallydNoWorker, eval_time: 6m, exp_alerts: []}
      - alertname: TallydNoWorker
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker reads any partition. Run tallyd status."}

  - name: one process loses a store
    interval: 1m
    input_series:
      - series: 'tallyd_store_up{store="redis", instance="a"}'
        values: 1x4 0x10
      - series: 'tallyd_store_up{store="redis", instance="b"}'
        values: 1x15
    alert_rule_test:
      - {alertname: TallydStoreDown, eval_time: 5m, exp_alerts: []}
      - alertname: TallydStoreDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, store: redis}
            exp_annotations: {summary: "tallyd cannot use redis. Run tallyd check."}

  - name: a projection stops on one worker
    interval: 1m
    input_series:
      - series: 'tallyd_projection_stopped{projection="ranking", instance="a"}'
        values: 0x4 1x10
      - series: 'tallyd_projection_stopped{projection="ranking", instance="b"}'
        values: 0x15
    alert_rule_test:
      - {alertname: TallydProjectionStopped, eval_time: 5m, exp_alerts: []}
      - alertname: TallydProjectionStopped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, projection: ranking}
            exp_annotations: {summary: "ranking has stopped. tallyd status says why."}

  - name: a gap that a worker finds before it is first scraped, and its long catch-up
    interval: 1m
    input_series:
      - series: 'tallyd_projection_problem{projection="ranking", state="gap"}'
        values: _x5 1x10
      - series: 'tallyd_projection_problem{projection="ranking", state="behind"}'
        values: _x5 1x10
      - series: 'tallyd_store_losses_total{projection="latency"}'
        values: _x5 1x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!~"TallydNoWorker|TallydGap"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TallydBehind"}', value: 1}
          - {labels: '{alertname="TallydStoreLost"}', value: 1}
    alert_rule_test:
      - {alertname: TallydGap, eval_time: 4m, exp_alerts: []}
      - alertname: TallydGap
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, projection: ranking}
            exp_annotations: {summary: "ranking has a gap, so records may be missing. tallyd status names the offsets."}

  - name: a store is emptied, and workers disagree for long
    interval: 1m
    input_series:
      - series: 'tallyd_store_losses_total{projection="ranking"}'
        values: 0x4 1x20
      - series: 'tallyd_settings_differ{projection="latency"}'
        values: 1x20
    alert_rule_test:
      - {alertname: TallydStoreLost, eval_time: 4m, exp_alerts: []}
      - alertname: TallydStoreLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, projection: ranking}
            exp_annotations: {summary: "ranking lost its data and reads its topics again. Replay what came from files."}
      - {alertname: TallydSettingsDiffer, eval_time: 14m, exp_alerts: []}
      - alertname: TallydSettingsDiffer
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, projection: latency}
            exp_annotations: {summary: "The workers of latency have different settings. tallyd status names them."}

  - name: lag adds up over partitions
    interval: 1m
    input_series:
      - series: 'tallyd_partition_lag{projection="latency", topic="request-timings", partition="0"}'
        values: 6000x15
      - series: 'tallyd_partition_lag{projection="latency", topic="request-timings", partition="1"}'
        values: 6000x15
    alert_rule_test:
      - {alertname: TallydLagging, eval_time: 4m, exp_alerts: []}
      - alertname: TallydLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, projection: latency}
            exp_annotations: {summary: "latency is 12000 offsets behind."}

  - name: a rejection alerts for a quarter of an hour
    interval: 1m
    input_series:
      - series: 'tallyd_records_total{projection="ranking", outcome="rejected"}'
        values: 0x4 1x30
    alert_rule_test:
      - {alertname: TallydRejectingRecords, eval_time: 25m, exp_alerts: []}
      - alertname: TallydRejectingRecords
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, projection: ranking}
            exp_annotations: {summary: "ranking rejects records. tallyd dead-letters says why."}

  - name: answers keep falling back
    interval: 1m
    input_series:
      - series: 'tallyd_fallback_answers_total{feature="ranking"}'
        values: 0+10x15
    alert_rule_test:
      - {alertname: TallydFallingBack, eval_time: 4m, exp_alerts: []}
      - alertname: TallydFallingBack
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, feature: ranking}
            exp_annotations: {summary: "ranking is answered without Redis."}

  - name: one answer in ten fails
    interval: 1m
    input_series:
      - series: 'tallyd_http_request_duration_seconds_count{route="ranking", status="2xx"}'
        values: 0+90x15
      - series: 'tallyd_http_request_duration_seconds_count{route="ranking", status="5xx"}'
        values: 0+10x15
    alert_rule_test:
      - {alertname: TallydServerErrors, eval_time: 4m, exp_alerts: []}
      - alertname: TallydServerErrors
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, route: ranking}
            exp_annotations: {summary: "Over 1% of ranking answers are server errors."}

  - name: requests keep being refused
    interval: 1m
    input_series:
      - series: 'tallyd_http_refused_total{instance="a"}'
        values: 0+10x15
    alert_rule_test:
      - {alertname: TallydSheddingLoad, eval_time: 4m, exp_alerts: []}
      - alertname: TallydSheddingLoad
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is at a limit and refuses requests."}
