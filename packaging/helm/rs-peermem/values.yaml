# SPDX-License-Identifier: GPL-2.0 OR MIT

image:
  # Where you pushed the image that `make image` built.
  repository: localhost/rs-peermem
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Set these if the driver is installed on the host, and no Operator runs it.
hostGpuDriver: false
hostOfed: false

# Selects the nodes on which the GPU Operator runs its driver. From GPU Operator 26.7,
# nvidia.com/gpu.deploy.client also has the agent stopped whenever a driver pod restarts.
gpuOperatorLabel: nvidia.com/gpu.deploy.driver

# The module's parameters, such as `persistent_api_support: 1`.
moduleParameters: {}

# Mounted read-only, for the kernel's headers. Debian's also need /usr/lib/linux-kbuild-VERSION.
hostPaths:
  - /lib/modules
  - /usr/src

# Keeps the last build on the host.
cacheDir: /var/cache/rs-peermem-agent

# Of /readyz and /metrics.
port: 9847

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 60s
  labels: {}

# Added to the Operators' selectors. With hostGpuDriver, select your GPU nodes here.
nodeSelector: {}
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
priorityClassName: ""
# An existing account, for clusters that admit privileged pods by account.
serviceAccountName: default
resources:
  requests:
    cpu: 10m
    memory: 32Mi
