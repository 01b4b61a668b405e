# For compose.yaml. It evaluates the alerts; add `alerting:` to send them to an Alertmanager.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: ledgerwork-fleet
    static_configs:
      - targets: ["metrics:9464"]
  - job_name: ledgerwork-workers
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
