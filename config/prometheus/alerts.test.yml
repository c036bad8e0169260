# Run: promtool test rules config/prometheus/alerts.test.yml
# Series have one sample a minute. Each alert is seen silent as well as firing.
rule_files: [alerts.yml]

tests:
  - name: a daemon of the shipped job that has never answered
    interval: 1m
    input_series:
      - {series: 'up{job="discoverd", instance="a"}', values: 0 0 0 1}
      - {series: 'up{job="web", instance="b"}', values: 0 0 0 0}
    alert_rule_test:
      - {alertname: DiscoverdDown, eval_time: 0m, exp_alerts: []}
      - alertname: DiscoverdDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: discoverd, instance: a}
            exp_annotations:
              summary: "discoverd at a does not answer, so its other alerts cannot fire"
      - {alertname: DiscoverdDown, eval_time: 3m, exp_alerts: []}

  - name: a daemon of another job that stops
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="a"}', values: 1 0x120}
      - {series: 'discoverd_ready{job="pods", instance="a"}', values: 1 stale}
      - {series: 'up{job="pods", instance="b"}', values: 1 0x120}
    alert_rule_test:
      - {alertname: DiscoverdDown, eval_time: 1m, exp_alerts: []}
      - alertname: DiscoverdDown
        eval_time: 2h
        exp_alerts:
          - exp_labels: {job: pods, instance: a}
            exp_annotations:
              summary: "discoverd at a does not answer, so its other alerts cannot fire"

  - name: a stale and an unknown service
    interval: 1m
    input_series:
      - {series: 'discoverd_service_stale{service="web"}', values: 0 1 1 0}
      - {series: 'discoverd_service_known{service="api"}', values: 1 0 0 1}
    alert_rule_test:
      - {alertname: DiscoverdServiceStale, eval_time: 1m, exp_alerts: []}
      - alertname: DiscoverdServiceStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {service: web}
            exp_annotations:
              summary: "web is not following etcd; /status says why"
          - exp_labels: {service: api}
            exp_annotations:
              summary: "api is not following etcd; /status says why"
      - {alertname: DiscoverdServiceStale, eval_time: 3m, exp_alerts: []}

  - name: an empty service
    interval: 1m
    input_series:
      - {series: 'discoverd_records{service="web", status="ready"}', values: 2 0 0 1}
      - {series: 'discoverd_records{service="web", status="draining"}', values: 0 0 0 0}
    alert_rule_test:
      - {alertname: DiscoverdServiceEmpty, eval_time: 1m, exp_alerts: []}
      - alertname: DiscoverdServiceEmpty
        eval_time: 2m
        exp_alerts:
          - exp_labels: {service: web, status: ready}
            exp_annotations:
              summary: "web has no ready instance"
      - {alertname: DiscoverdServiceEmpty, eval_time: 3m, exp_alerts: []}

  - name: held instances
    interval: 1m
    input_series:
      - {series: 'discoverd_service_held{service="web"}', values: 0 3 0}
    alert_rule_test:
      - alertname: DiscoverdInstancesHeld
        eval_time: 1m
        exp_alerts:
          - exp_labels: {service: web}
            exp_annotations:
              summary: "web is served from instances that etcd no longer has"
      - {alertname: DiscoverdInstancesHeld, eval_time: 2m, exp_alerts: []}

  - name: rejected records
    interval: 1m
    input_series:
      - {series: 'discoverd_records{service="web", status="rejected"}', values: 0 1x5 0}
      - {series: 'discoverd_records{service="web", status="filtered"}', values: 1x7}
    alert_rule_test:
      - {alertname: DiscoverdRecordsRejected, eval_time: 5m, exp_alerts: []}
      - alertname: DiscoverdRecordsRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {service: web, status: rejected}
            exp_annotations:
              summary: "web has bad records; `discoverd explain` lists them"
      - {alertname: DiscoverdRecordsRejected, eval_time: 7m, exp_alerts: []}

  - name: a stale pattern, and one that passes names over
    interval: 1m
    input_series:
      - {series: 'discoverd_pattern_fresh{pattern="a"}', values: 1 0 0 1}
      - {series: 'discoverd_pattern_passed_over{pattern="b"}', values: 0 2 2 0}
    alert_rule_test:
      - {alertname: DiscoverdPatternIncomplete, eval_time: 1m, exp_alerts: []}
      - alertname: DiscoverdPatternIncomplete
        eval_time: 2m
        exp_alerts:
          - exp_labels: {pattern: a}
            exp_annotations:
              summary: "pattern a may be missing services; /status says why"
          - exp_labels: {pattern: b}
            exp_annotations:
              summary: "pattern b may be missing services; /status says why"
      - {alertname: DiscoverdPatternIncomplete, eval_time: 3m, exp_alerts: []}

  - name: a fleet problem
    interval: 1m
    input_series:
      - {series: 'discoverd_fleet_problems{instance="a"}', values: 0 1 1 0}
    alert_rule_test:
      - {alertname: DiscoverdFleetProblem, eval_time: 1m, exp_alerts: []}
      - alertname: DiscoverdFleetProblem
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a}
            exp_annotations:
              summary: "a fleet rule is lost or unreadable, or the sidecar is off the roster; /status says which"
      - {alertname: DiscoverdFleetProblem, eval_time: 3m, exp_alerts: []}

  - name: a failing hook
    interval: 1m
    input_series:
      - {series: 'discoverd_hook_failing{hook="nginx"}', values: 0 1 1 0}
    alert_rule_test:
      - {alertname: DiscoverdHookFailing, eval_time: 1m, exp_alerts: []}
      - alertname: DiscoverdHookFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {hook: nginx}
            exp_annotations:
              summary: "hook nginx is failing; /status has its output"
      - {alertname: DiscoverdHookFailing, eval_time: 3m, exp_alerts: []}

  - name: a NACK
    interval: 1m
    input_series:
      - {series: 'discoverd_xds_refusing_clients{instance="a"}', values: 0x20 1x10 0x10}
    alert_rule_test:
      - {alertname: DiscoverdXdsUpdateRefused, eval_time: 20m, exp_alerts: []}
      - alertname: DiscoverdXdsUpdateRefused
        eval_time: 21m
        exp_alerts:
          - exp_labels: {instance: a}
            exp_annotations:
              summary: "an xDS client has refused an update and may be using old addresses; /status has its reason"
      - {alertname: DiscoverdXdsUpdateRefused, eval_time: 40m, exp_alerts: []}

  - name: a refused reload
    interval: 1m
    input_series:
      - {series: 'discoverd_reload_refused{instance="a"}', values: 0 1 0}
    alert_rule_test:
      - alertname: DiscoverdReloadRefused
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a}
            exp_annotations:
              summary: "a reload was refused, so the old config is still in force; /status says why"
      - {alertname: DiscoverdReloadRefused, eval_time: 2m, exp_alerts: []}

  - name: state that cannot be saved
    interval: 1m
    input_series:
      - {series: 'discoverd_state_save_failing{instance="a"}', values: 0 1x5 0}
    alert_rule_test:
      - {alertname: DiscoverdStateNotSaved, eval_time: 5m, exp_alerts: []}
      - alertname: DiscoverdStateNotSaved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a}
            exp_annotations:
              summary: "state cannot be saved, so a restart without etcd would serve old sets; /status says why"
      - {alertname: DiscoverdStateNotSaved, eval_time: 7m, exp_alerts: []}

  - name: history that cannot be saved
    interval: 1m
    input_series:
      - {series: 'discoverd_history_failing{instance="a"}', values: 0 1x5 0}
    alert_rule_test:
      - {alertname: DiscoverdHistoryNotSaved, eval_time: 5m, exp_alerts: []}
      - alertname: DiscoverdHistoryNotSaved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a}
            exp_annotations:
              summary: "history cannot be saved, so events are being lost; /status says why"
      - {alertname: DiscoverdHistoryNotSaved, eval_time: 7m, exp_alerts: []}
