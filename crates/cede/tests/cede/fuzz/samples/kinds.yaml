# Each list is one sample: a kind of workload, with the objects that bear on it.
- - apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet
    metadata: {name: x, namespace: a}
    spec:
      replicatedJobs:
        - name: workers
          replicas: 2
          template:
            spec:
              parallelism: 2
              template:
                metadata: {annotations: {kueue.x-k8s.io/podset-required-topology: rack, kueue.x-k8s.io/podset-group-name: all}}
                spec: &pod {containers: [{name: node, resources: {limits: {amd.com/gpu: 1}}}]}
- - apiVersion: ray.io/v1
    kind: RayJob
    metadata: {name: x, namespace: a}
    spec:
      shutdownAfterJobFinishes: true
      rayClusterSpec:
        headGroupSpec: {template: {spec: *pod}}
        workerGroupSpecs: [{groupName: g, replicas: 2, minReplicas: 1, maxReplicas: 3, numOfHosts: 2, template: {spec: *pod}}]
- - apiVersion: kubeflow.org/v1
    kind: PyTorchJob
    metadata: {name: x, namespace: a}
    spec: {pytorchReplicaSpecs: {Master: {replicas: 1, template: {spec: *pod}}, Worker: {replicas: 2, template: {spec: *pod}}}}
- - apiVersion: leaderworkerset.x-k8s.io/v1
    kind: LeaderWorkerSet
    metadata: {name: x, namespace: a}
    spec: {replicas: 2, leaderWorkerTemplate: {size: 2, leaderTemplate: {spec: *pod}, workerTemplate: {spec: *pod}}}
- - apiVersion: kaiwo.silogen.ai/v1alpha1
    kind: KaiwoJob
    metadata: {name: x, namespace: a}
    spec: {ray: true, gpus: 6, gpuVendor: amd, priorityClass: high, resources: {limits: {cpu: 1}}}
  - apiVersion: kaiwo.silogen.ai/v1alpha1
    kind: KaiwoService
    metadata: {name: y1, namespace: a}
    spec: {replicas: 2, gpusPerReplica: 1, deployment: {spec: {template: {spec: *pod}}}}
  - apiVersion: v1
    kind: Namespace
    metadata:
      name: a
      annotations: {kaiwo.silogen.ai/gpu-preemption.threshold: "10", kaiwo.silogen.ai/gpu-preemption.grace-period: 10m}
- - apiVersion: trainer.kubeflow.org/v1alpha1
    kind: TrainJob
    metadata: {name: x, namespace: a}
    spec:
      runtimeRef: {name: torch}
      trainer: {numNodes: 3, resourcesPerNode: {limits: {amd.com/gpu: 2}}}
      runtimePatches:
        - trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: node, template: {spec: {template: {spec: {nodeSelector: {rack: r1}}}}}}]}}}
  - apiVersion: trainer.kubeflow.org/v1alpha1
    kind: ClusterTrainingRuntime
    metadata: {name: torch}
    spec:
      mlPolicy: {numNodes: 2, mpi: {runLauncherAsNode: true}}
      template:
        spec:
          replicatedJobs:
            - {name: node, template: {spec: {template: {spec: *pod}}}}
            - name: launcher
              template: {metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}, spec: {template: {spec: *pod}}}
- - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: x, namespace: a}
    spec:
      replicas: 2
      ordinals: {start: 1}
      selector: {matchLabels: {app: x}}
      volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: local, resources: {requests: {storage: 1Gi}}}}]
      template:
        metadata: {labels: {app: x}}
        spec:
          containers: [{name: main, ports: [{hostPort: 80}], resources: {limits: {amd.com/gpu: 1}}}]
          topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: x}}}]
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: local}
    volumeBindingMode: WaitForFirstConsumer
    allowedTopologies: [{matchLabelExpressions: [{key: rack, values: [r1]}]}]
- - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: x, namespace: a}
    spec: {replicas: 2, selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}, spec: *pod}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: a}, spec: {hard: {requests.amd.com/gpu: "4", pods: "9", limits.cpu: "8"}}, status: {used: {pods: "1"}}}
  - {apiVersion: v1, kind: LimitRange, metadata: {name: r, namespace: a}, spec: {limits: [{type: Container, default: {cpu: "1"}, max: {cpu: "2"}}]}}
- - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: x, namespace: a}
    spec: {selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}, spec: *pod}}
  - {apiVersion: kubeflow.org/v1, kind: Notebook, metadata: {name: notes, namespace: a}, spec: {template: {spec: *pod}}}
- - apiVersion: v1
    kind: Pod
    metadata:
      name: first
      namespace: a
      labels: {kueue.x-k8s.io/pod-group-name: pair}
      annotations: {kueue.x-k8s.io/pod-group-total-count: "2", cede.dev/pod-set: "0"}
    spec: *pod
  - apiVersion: v1
    kind: Pod
    metadata:
      name: second
      namespace: a
      labels: {kueue.x-k8s.io/pod-group-name: pair}
      annotations: {kueue.x-k8s.io/pod-group-total-count: "2"}
    spec: *pod
- - apiVersion: cede.dev/v1alpha1
    kind: Settings
    metadata: {name: cede}
    spec:
      workloadKinds:
        - {apiVersion: example.com/v1, kind: Sweep, plural: sweeps, suspend: spec.paused, podSets: [{template: spec.pod, count: [spec.size]}]}
  - {apiVersion: example.com/v1, kind: Sweep, metadata: {name: x, namespace: a}, spec: {size: 2, pod: {spec: *pod}}}
