apiVersion: cede.dev/v1alpha1
kind: Settings
metadata: {name: cede}
spec:
  reclaimMaxWait: 10m
---
apiVersion: cede.dev/v1alpha1
kind: Project
metadata: {name: speech}
spec:
  quota: {gpus: 8}
  idlePreemption: {enabled: true, policy: Always, threshold: 10, timer: 30m}
