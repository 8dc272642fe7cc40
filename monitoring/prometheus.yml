global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts and the dashboards select this job by name.
  - job_name: muntin
    authorization:
      credentials_file: /run/secrets/muntin_token
    # Every address behind the name `worker`, as in compose/. Elsewhere, put your own discovery here.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 6066
        refresh_interval: 5s
