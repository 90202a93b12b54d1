global:
  # A flash sale lasts only seconds.
  scrape_interval: 2s
  evaluation_interval: 10s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: flashmart
    static_configs:
      - targets: ["shop-a:8080", "shop-b:8080"]
