# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# For `promtool test rules`. Each instance has one fault, apart from "sound" and "blip".
rule_files: [../packaging/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'rs_peermem_doctor_status{instance="sound"}', values: 0x30}
      - {series: 'rs_peermem_doctor_finding{instance="sound",code="dma-buf-only",severity="warning"}', values: 1x30}
      - {series: 'rs_peermem_doctor_finding{instance="sound",code="virtual-machine",severity="info"}', values: 1x30}
      - {series: 'rs_peermem_failed_total{instance="sound"}', values: 7x30}
      - {series: 'rs_peermem_gpu_distinct_bytes{instance="sound",gpu="a"}', values: 50x30}
      - {series: 'rs_peermem_gpu_bar1_bytes{instance="sound",gpu="a"}', values: 100x30}
      - {series: 'node_textfile_mtime_seconds{instance="sound",file="rs_peermem.prom"}', values: 0+60x30}
      - {series: 'rs_peermem_doctor_status{instance="blip"}', values: 0x27 1 1 1}
      - {series: 'rs_peermem_orphaned_regions{instance="blip"}', values: 0x27 4 4 4}
      - {series: 'rs_peermem_doctor_status{instance="broken"}', values: 1x30}
      - {series: 'rs_peermem_doctor_status{instance="unknown"}', values: 2x30}
      - {series: 'rs_peermem_doctor_finding{instance="dead-port",code="nic-down",severity="warning"}', values: 1x30}
      - {series: 'rs_peermem_doctor_status{instance="gone"}', values: 0x5 stale}
      - {series: 'node_textfile_mtime_seconds{instance="stale",file="/var/lib/rs_peermem.prom"}', values: 0x30}
      - {series: 'rs_peermem_failed_total{instance="failing"}', values: 0+1x30}
      - {series: 'rs_peermem_gpu_distinct_bytes{instance="full",gpu="a"}', values: 95x30}
      - {series: 'rs_peermem_gpu_bar1_bytes{instance="full",gpu="a"}', values: 100x30}
      - {series: 'rs_peermem_orphaned_regions{instance="orphans"}', values: 4x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GPUDirectBroken",instance="broken"}', value: 1}
          - {labels: '{alertname="GPUDirectUnknown",instance="unknown"}', value: 1}
          - {labels: '{alertname="GPUDirectFinding",instance="dead-port"}', value: 1}
          - {labels: '{alertname="GPUDirectMetricsGone",instance="gone"}', value: 1}
          - {labels: '{alertname="GPUDirectMetricsStale",instance="stale"}', value: 1}
          - {labels: '{alertname="GPUDirectRegistrationsFailing",instance="failing"}', value: 1}
          - {labels: '{alertname="GPUDirectBar1NearlyFull",instance="full"}', value: 1}
          - {labels: '{alertname="GPUDirectOrphanedRegions",instance="orphans"}', value: 1}
