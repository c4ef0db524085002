# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Prometheus's alerting rules for the metrics of `rs-peermem doctor` and `rs-peermem status`.
groups:
  - name: rs-peermem
    rules:
      - alert: GPUDirectBroken
        expr: rs_peermem_doctor_status == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: GPUDirect RDMA has a fault on {{ $labels.instance }}. Run rs-peermem doctor there.

      - alert: GPUDirectUnknown
        expr: rs_peermem_doctor_status == 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The doctor cannot tell whether GPUDirect RDMA works on {{ $labels.instance }}.

      - alert: GPUDirectFinding
        expr: rs_peermem_doctor_finding{severity="error"} > 0 or rs_peermem_doctor_finding{severity="warning", code!~"dma-buf-only|memory-peers-absent"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The doctor finds {{ $labels.code }} on {{ $labels.instance }}.

      - alert: GPUDirectMetricsGone
        expr: max_over_time(rs_peermem_doctor_status[1h]) unless rs_peermem_doctor_status
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} no longer has the doctor's metrics."

      - alert: GPUDirectMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?rs_peermem.prom"} > 900
        labels: {severity: warning}
        annotations:
          summary: The doctor's metrics on {{ $labels.instance }} are over 15 minutes old.

      - alert: GPUDirectRegistrationsFailing
        expr: increase(rs_peermem_failed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Registrations of GPU memory fail on {{ $labels.instance }}. Run rs-peermem status there.

      - alert: GPUDirectBar1NearlyFull
        expr: rs_peermem_gpu_distinct_bytes / rs_peermem_gpu_bar1_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of the BAR1 of GPU {{ $labels.gpu }} on {{ $labels.instance }} is pinned.

      - alert: GPUDirectOrphanedRegions
        expr: rs_peermem_orphaned_regions > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: GPU memory stays pinned after its MRs ended on {{ $labels.instance }}. Run rs-peermem status there.
