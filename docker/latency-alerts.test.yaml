# promtool test rules docker/latency-alerts.test.yaml
rule_files: [latency-alerts.yaml]

# Each alert fires in minute 2 alone, and once for two API processes.
tests:
  - name: a fast burn needs both windows of one objective
    interval: 1m
    input_series:
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="1h", instance="a"}'
        values: 1 14.4 20 20
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="5m", instance="a"}'
        values: 1 50 50 1
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="1h", instance="b"}'
        values: 1 14.4 20 20
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="5m", instance="b"}'
        values: 1 50 50 1
      - series: 'tallyd_objective_burn_rate{objective="search", window="5m", instance="a"}'
        values: 50x3
    alert_rule_test:
      - {alertname: TallydObjectiveBurnsFast, eval_time: 0m, exp_alerts: []}
      - {alertname: TallydObjectiveBurnsFast, eval_time: 1m, exp_alerts: []}
      - {alertname: TallydObjectiveBurnsFast, eval_time: 3m, exp_alerts: []}
      - alertname: TallydObjectiveBurnsFast
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, objective: checkout}
            exp_annotations: {summary: "checkout spent its budget 20.0 times too fast in the last hour."}

  - name: a slow burn needs both windows of one objective
    interval: 1m
    input_series:
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="6h", instance="a"}'
        values: 1 6 7.5 7.5
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="30m", instance="a"}'
        values: 1 9 9 1
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="6h", instance="b"}'
        values: 1 6 7.5 7.5
      - series: 'tallyd_objective_burn_rate{objective="checkout", window="30m", instance="b"}'
        values: 1 9 9 1
      - series: 'tallyd_objective_burn_rate{objective="search", window="30m", instance="a"}'
        values: 9x3
    alert_rule_test:
      - {alertname: TallydObjectiveBurnsSlowly, eval_time: 0m, exp_alerts: []}
      - {alertname: TallydObjectiveBurnsSlowly, eval_time: 1m, exp_alerts: []}
      - {alertname: TallydObjectiveBurnsSlowly, eval_time: 3m, exp_alerts: []}
      - alertname: TallydObjectiveBurnsSlowly
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, objective: checkout}
            exp_annotations: {summary: "checkout spent its budget 7.5 times too fast in the last six hours."}

  - name: a budget is spent only below zero
    interval: 1m
    input_series:
      - series: 'tallyd_objective_budget_left{objective="checkout", instance="a"}'
        values: 0.5 0 -0.2 0.1
      - series: 'tallyd_objective_budget_left{objective="checkout", instance="b"}'
        values: 0.5 0 -0.1 0.1
      - series: 'tallyd_objective_budget_left{objective="search", instance="a"}'
        values: 1x3
    alert_rule_test:
      - {alertname: TallydObjectiveBudgetSpent, eval_time: 0m, exp_alerts: []}
      - {alertname: TallydObjectiveBudgetSpent, eval_time: 1m, exp_alerts: []}
      - {alertname: TallydObjectiveBudgetSpent, eval_time: 3m, exp_alerts: []}
      - alertname: TallydObjectiveBudgetSpent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, objective: checkout}
            exp_annotations: {summary: "checkout has had more slow or failed requests than its target allows."}
