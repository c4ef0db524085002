# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# perftest in an unprivileged pod. It has the node's network for the NIC's GID, and the node's
# /usr for perftest and libcuda.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: gpu}
handler: gpu
---
apiVersion: v1
kind: Pod
metadata: {name: job}
spec:
  runtimeClassName: gpu
  hostNetwork: true
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: perftest
      image: localhost/rs-peermem:VERSION
      env: [{name: RDMAV_DRIVERS, value: rxe}]
      command:
        - sh
        - -ec
        - |
          grep -q '^CapEff:.0*$' /proc/self/status
          perftest='ib_write_bw --use_cuda=0 --ib-dev=rxe0 --gid-index=1 --CPU-freq --iters=16'
          $perftest &
          until grep -q ':4853 00000000:0000 0A' /proc/net/tcp; do kill -0 $!; sleep 1; done
          $perftest 127.9.0.1
          wait $!
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: usr, mountPath: /usr, readOnly: true}
  volumes:
    - {name: usr, hostPath: {path: /usr}}
