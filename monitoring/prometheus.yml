# A whole configuration for Prometheus, or the lines to add to yours. Each shard is a target.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: psd # the rule PsdDown knows it by this name
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9164"] # psd --metrics 127.0.0.1:9164
