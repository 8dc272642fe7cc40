apiVersion: 1
providers:
  - name: muntin
    folder: Muntin
    type: file
    options:
      path: /etc/grafana/dashboards
