# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# A job that gets the preload library from an init container, for nodes with no peer-memory core.
# Change both images, the job's command, and the name of your RDMA resource.
apiVersion: v1
kind: Pod
metadata:
  name: gpudirect-job
spec:
  restartPolicy: Never
  initContainers:
    - name: preload
      image: localhost/rs-peermem:0.3.0
      command: [cp, -R, /usr/lib/rs-peermem/., /opt/rs-peermem]
      volumeMounts:
        - {name: preload, mountPath: /opt/rs-peermem}
  containers:
    - name: job
      image: localhost/your-job
      command: [/opt/rs-peermem/with-preload, ib_write_bw, --use_cuda=0]
      resources:
        limits:
          nvidia.com/gpu: 1
          rdma/rdma_shared_device_a: 1
      securityContext:
        capabilities:
          add: [IPC_LOCK]
      volumeMounts:
        - {name: preload, mountPath: /opt/rs-peermem, readOnly: true}
  volumes:
    - name: preload
      emptyDir: {}
