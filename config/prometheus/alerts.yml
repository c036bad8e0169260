groups:
  - name: discoverd
    rules:
      # A daemon is a target of the job "discoverd", or of any job if it has answered within a day.
      - alert: DiscoverdDown
        expr: up == 0 and (up{job="discoverd"} or last_over_time(discoverd_ready[1d]))
        for: 1m
        annotations:
          summary: "discoverd at {{ $labels.instance }} does not answer, so its other alerts cannot fire"
      - alert: DiscoverdServiceStale
        expr: discoverd_service_stale == 1 or discoverd_service_known == 0
        for: 1m
        annotations:
          summary: "{{ $labels.service }} is not following etcd; /status says why"
      - alert: DiscoverdServiceEmpty
        expr: discoverd_records{status="ready"} == 0
        for: 1m
        annotations:
          summary: "{{ $labels.service }} has no ready instance"
      - alert: DiscoverdInstancesHeld
        expr: discoverd_service_held > 0
        annotations:
          summary: "{{ $labels.service }} is served from instances that etcd no longer has"
      - alert: DiscoverdRecordsRejected
        expr: discoverd_records{status="rejected"} > 0
        for: 5m
        annotations:
          summary: "{{ $labels.service }} has bad records; `discoverd explain` lists them"
      - alert: DiscoverdPatternIncomplete
        expr: discoverd_pattern_fresh == 0 or discoverd_pattern_passed_over > 0
        for: 1m
        annotations:
          summary: "pattern {{ $labels.pattern }} may be missing services; /status says why"
      - alert: DiscoverdFleetProblem
        expr: discoverd_fleet_problems > 0
        for: 1m
        annotations:
          summary: "a fleet rule is lost or unreadable, or the sidecar is off the roster; /status says which"
      - alert: DiscoverdHookFailing
        expr: discoverd_hook_failing == 1
        for: 1m
        annotations:
          summary: "hook {{ $labels.hook }} is failing; /status has its output"
      - alert: DiscoverdXdsUpdateRefused
        expr: discoverd_xds_refusing_clients > 0
        annotations:
          summary: "an xDS client has refused an update and may be using old addresses; /status has its reason"
      - alert: DiscoverdReloadRefused
        expr: discoverd_reload_refused == 1
        annotations:
          summary: "a reload was refused, so the old config is still in force; /status says why"
      - alert: DiscoverdStateNotSaved
        expr: discoverd_state_save_failing == 1
        for: 5m
        annotations:
          summary: "state cannot be saved, so a restart without etcd would serve old sets; /status says why"
      - alert: DiscoverdHistoryNotSaved
        expr: discoverd_history_failing == 1
        for: 5m
        annotations:
          summary: "history cannot be saved, so events are being lost; /status says why"
