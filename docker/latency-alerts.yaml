# Prometheus rules for your [latency.objectives]. Scrape /api/v1/admin/latency/metrics with the admin token.
# Every API process gives the same series, so each rule takes the worst of them.
groups:
  - name: tallyd-latency
    rules:
      # The long window shows that it matters, and the short one that it still goes on.
      - alert: TallydObjectiveBurnsFast
        expr: >-
          max by (objective) (tallyd_objective_burn_rate{window="1h"}) > 14.4
          and max by (objective) (tallyd_objective_burn_rate{window="5m"}) > 14.4
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.objective }} spent its budget {{ printf "%.1f" $value }} times too fast in the last hour.'

      - alert: TallydObjectiveBurnsSlowly
        expr: >-
          max by (objective) (tallyd_objective_burn_rate{window="6h"}) > 6
          and max by (objective) (tallyd_objective_burn_rate{window="30m"}) > 6
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.objective }} spent its budget {{ printf "%.1f" $value }} times too fast in the last six hours.'

      - alert: TallydObjectiveBudgetSpent
        expr: min by (objective) (tallyd_objective_budget_left) < 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.objective }} has had more slow or failed requests than its target allows."
