# Scrapes every instance of every service, and discoverd itself.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: services
    http_sd_configs:
      - url: http://127.0.0.1:7380/v1/prometheus
        refresh_interval: 2s
    relabel_configs:
      - source_labels: [__meta_discoverd_service]
        target_label: job
      - source_labels: [__meta_discoverd_version]
        target_label: version

  - job_name: discoverd
    static_configs:
      - targets: ["127.0.0.1:7380"]
