# Prometheus rules for tallyd. Scrape workers and API processes under a job whose name starts with "tallyd".
groups:
  - name: tallyd
    rules:
      - alert: TallydDown
        expr: up{job=~"tallyd.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Read its log."

      # Only a worker that holds a partition reports its lag.
      - alert: TallydNoWorker
        expr: absent(tallyd_partition_lag)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker reads any partition. Run tallyd status."

      - alert: TallydStoreDown
        expr: min by (store) (tallyd_store_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "tallyd cannot use {{ $labels.store }}. Run tallyd check."

      - alert: TallydProjectionStopped
        expr: max by (projection) (tallyd_projection_stopped) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.projection }} has stopped. tallyd status says why."

      - alert: TallydBehind
        expr: max by (projection) (tallyd_projection_problem{state="behind"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The figures of {{ $labels.projection }} are late. tallyd status says why."

      # A gauge, since a gap is mostly found at the start, before a counter's 0 has been scraped.
      - alert: TallydGap
        expr: max by (projection) (tallyd_projection_problem{state="gap"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.projection }} has a gap, so records may be missing. tallyd status names the offsets."

      - alert: TallydStoreLost
        expr: >-
          sum by (projection) (increase(tallyd_store_losses_total[1h])) > 0
          or sum by (projection) (tallyd_store_losses_total unless tallyd_store_losses_total offset 1h) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.projection }} lost its data and reads its topics again. Replay what came from files."

      # A rolling change of settings is over sooner.
      - alert: TallydSettingsDiffer
        expr: max by (projection) (tallyd_settings_differ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.projection }} have different settings. tallyd status names them."

      - alert: TallydLagging
        expr: sum by (projection) (tallyd_partition_lag) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.projection }} is {{ $value }} offsets behind."

      - alert: TallydRejectingRecords
        expr: sum by (projection) (increase(tallyd_records_total{outcome="rejected"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.projection }} rejects records. tallyd dead-letters says why."

      - alert: TallydFallingBack
        expr: sum by (feature) (rate(tallyd_fallback_answers_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} is answered without Redis."

      - alert: TallydServerErrors
        expr: >-
          sum by (route) (rate(tallyd_http_request_duration_seconds_count{status="5xx", route!="other"}[5m]))
          / sum by (route) (rate(tallyd_http_request_duration_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of {{ $labels.route }} answers are server errors."

      - alert: TallydSheddingLoad
        expr: sum by (instance) (rate(tallyd_http_refused_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at a limit and refuses requests."
