groups:
  - name: discoverd
    rules:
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
