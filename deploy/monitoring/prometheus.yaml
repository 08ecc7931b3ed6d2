rule_files: [rules.yaml]
scrape_configs:
  - job_name: agent-reach
    scrape_interval: 30s
    authorization: {credentials_file: token}  # A viewer's, from `agent-reach operator create`.
    static_configs:
      - targets: ["127.0.0.1:8090"]
