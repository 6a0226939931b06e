# cede's own kinds, with a full node, a divided one, and work that runs and waits.
- apiVersion: cede.dev/v1alpha1
  kind: Settings
  metadata: {name: cede}
  spec:
    fairShare: {enabled: true, halfLife: 7d}
    monthOffset: "+02:00"
    holdAfter: 30m
    moveMaxLoss: 5m
    reclaimMaxWait: 30m
    spareAboveGpuHours: 24
    headroomPercent: 16
    prices: {H100: 2.5}
    lostNodes: {resumeAfter: 5m}
    patience: {high: {urgency: 4, headStart: 30m, maxWait: 15m}}
- apiVersion: cede.dev/v1alpha1
  kind: Tenant
  metadata: {name: company}
  spec: {projects: [b], limit: {gpus: 12.5, monthlyGpuHours: 5000}, viewers: [{group: leads}]}
- apiVersion: cede.dev/v1alpha1
  kind: Tenant
  metadata: {name: research}
  spec: {parent: company, projects: [a], weight: 2, quota: {models: {H100: 4}}}
- apiVersion: cede.dev/v1alpha1
  kind: Project
  metadata: {name: a}
  spec:
    quota: {models: {H100: 3, 1g.10gb: 0.5}, cpu: 64, memory: 512Gi, gpuMemory: 1Ti}
    limit: {models: {H100: 8}, workloads: 10, perUser: {gpus: 8, workloads: 5}}
    takeTurns: true
    submission: {defaults: {checkpointTime: 1m}}
- apiVersion: cede.dev/v1alpha1
  kind: Project
  metadata: {name: b}
  spec: {weight: 0.5, protection: {minRuntime: 5m, maxInterruptions: 3, maxCheckpointAge: 2h}}
- apiVersion: cede.dev/v1alpha1
  kind: Reservation
  metadata: {name: launch}
  spec: {project: a, gpus: 2, gpusPerNode: 2, gpuModel: H100, start: "2027-01-10T12:10:00Z", end: "2027-01-11T00:00:00Z"}
- apiVersion: cede.dev/v1alpha1
  kind: Reservation
  metadata: {name: repair}
  spec: {nodes: [n3], start: "2027-01-10T13:00:00Z", end: "2027-01-10T14:00:00Z"}
- apiVersion: v1
  kind: Node
  metadata: {name: n1, labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3, nvidia.com/gpu.memory: "81559", rack: r1}}
  status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "4"}, capacity: {nvidia.com/gpu: "5"}}
- apiVersion: v1
  kind: Node
  metadata:
    name: n2
    labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3-MIG-1g.10gb-SHARED, nvidia.com/gpu.replicas: "2", nvidia.com/gpu.count: "7", rack: r1}
  status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "14"}}
- apiVersion: v1
  kind: Node
  metadata:
    name: n3
    labels: {amd.com/gpu.product-name: AMD_Instinct_MI300X_OAM, amd.com/gpu.cu-count: "38", amd.com/gpu.vram: 24G, beta.amd.com/gpu.vram.24G: "8"}
  spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute, timeAdded: "2027-01-10T11:58:00Z"}]}
  status: {allocatable: {cpu: "64", memory: 512Gi, amd.com/gpu: "8"}}
- apiVersion: v1
  kind: Pod
  metadata:
    name: borrower
    namespace: b
    labels: {kueue.x-k8s.io/priority-class: low, app: borrower}
    annotations:
      cede.dev/last-checkpoint: "2027-01-10T11:50:00Z"
      cede.dev/checkpoint-interval: 1h
      cede.dev/saves-on-sigterm: 45s
      cede.dev/restore-time: 1m30s
      cede.dev/expected-runtime: 2d
      cede.dev/submitted-at: "2027-01-10T10:00:00.000001Z"
      cede.dev/pinned-at: "2027-01-10T10:00:01Z"
      cede.dev/doubted: awaited 2027-01-10T12:05:00Z
      cede.dev/moved-from: n2
      cede.dev/inherited: '{"labels":{},"annotations":{"cede.dev/checkpoint-time":"1m"}}'
  spec:
    nodeName: n1
    terminationGracePeriodSeconds: 30
    containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4, cpu: 500m}}}]
  status: {phase: Running, startTime: "2027-01-10T10:00:02Z"}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: few, namespace: b}
  spec: {maxUnavailable: 100%, selector: {matchLabels: {app: borrower}}}
- apiVersion: batch/v1
  kind: Job
  metadata:
    name: train
    namespace: a
    creationTimestamp: "2027-01-10T11:00:00Z"
    labels: {kueue.x-k8s.io/priority-class: high}
    annotations: {cede.dev/min-members: "2", cede.dev/gpu-models: "H100,MI300X", cede.dev/topology: rack, cede.dev/submitted-by: someone}
  spec:
    parallelism: 3
    completions: 6
    template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1, memory: 1Gi}}}]}}
  status: {succeeded: 1}
