apiVersion: 1
providers:
  - name: Flashmart
    options:
      path: /etc/grafana/dashboards
