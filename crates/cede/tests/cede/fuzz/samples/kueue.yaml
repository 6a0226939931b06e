# Every field that `cede convert kueue` reads, in each version that has it.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: ads, labels: {team: product}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: guests}}
  - {apiVersion: kueue.x-k8s.io/v1beta1, kind: WorkloadPriorityClass, metadata: {name: urgent}, value: 10000, description: Launches}
  - {apiVersion: kueue.x-k8s.io/v1beta1, kind: ResourceFlavor, metadata: {name: any}}
  - apiVersion: kueue.x-k8s.io/v1beta1
    kind: ResourceFlavor
    metadata: {name: a100}
    spec:
      nodeLabels: {cloud.google.com/gke-accelerator: nvidia-tesla-a100, spot: "true"}
      tolerations: [{key: spot, operator: Exists}]
      topologyName: racks
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ResourceFlavor
    metadata: {name: mi300x}
    spec:
      nodeLabels: {amd.com/gpu.product-name: AMD_Instinct_MI300X_OAM}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: Cohort
    metadata: {name: company}
    spec:
      resourceGroups:
        - coveredResources: [amd.com/gpu]
          flavors: [{name: mi300x, resources: [{name: amd.com/gpu, nominalQuota: "4"}]}]
  - apiVersion: kueue.x-k8s.io/v1alpha1
    kind: Cohort
    metadata: {name: research}
    spec:
      parent: company
      fairSharing: {weight: 2500m}
      resourceGroups:
        - coveredResources: [amd.com/gpu]
          flavors: [{name: mi300x, resources: [{name: amd.com/gpu, nominalQuota: "0", borrowingLimit: "2"}]}]
  - apiVersion: kueue.x-k8s.io/v1beta1
    kind: ClusterQueue
    metadata: {name: vision, uid: "1", finalizers: [kueue.x-k8s.io/resource-in-use]}
    spec:
      cohort: research
      namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: vision}}
      queueingStrategy: StrictFIFO
      flavorFungibility: {whenCanBorrow: Borrow, whenCanPreempt: TryNextFlavor}
      preemption: {reclaimWithinCohort: Any, borrowWithinCohort: {policy: LowerPriority}, withinClusterQueue: LowerPriority}
      stopPolicy: None
      fairSharing: {weight: "1"}
      admissionChecks: [provisioning]
      resourceGroups:
        - coveredResources: [cpu, memory, pods]
          flavors:
            - name: any
              resources:
                - {name: cpu, nominalQuota: 64500m, borrowingLimit: "32"}
                - {name: memory, nominalQuota: 512Gi, borrowingLimit: 0.5Ti}
                - {name: pods, nominalQuota: "100"}
        - coveredResources: [amd.com/gpu]
          flavors: [{name: mi300x, resources: [{name: amd.com/gpu, nominalQuota: "8", lendingLimit: "4"}]}]
    status: {pendingWorkloads: 3}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: product.shared}
    spec:
      cohortName: company
      namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [product]}]}
      resourceGroups:
        - coveredResources: [cpu, memory, nvidia.com/gpu, nvidia.com/mig-1g.5gb]
          flavors:
            - name: a100
              resources:
                - {name: cpu, nominalQuota: "16"}
                - {name: memory, nominalQuota: 128Gi}
                - {name: nvidia.com/gpu, nominalQuota: "2", borrowingLimit: "1"}
                - {name: nvidia.com/mig-1g.5gb, nominalQuota: "8", borrowingLimit: "0"}
  - {apiVersion: kueue.x-k8s.io/v1beta1, kind: LocalQueue, metadata: {name: main, namespace: vision}, spec: {clusterQueue: vision, stopPolicy: None}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: main, namespace: ads}, spec: {clusterQueue: product.shared, fairSharing: {weight: "0"}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: main, namespace: search}, spec: {clusterQueue: product.shared, stopPolicy: Hold}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: main, namespace: guests}, spec: {clusterQueue: product.shared}}
