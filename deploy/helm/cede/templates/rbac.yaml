apiVersion: v1
kind: ServiceAccount
metadata: {name: cede, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cede-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cede-scheduler}
subjects: [{kind: ServiceAccount, name: cede, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cede, namespace: {{ .Release.Namespace }}}
rules:
  # RBAC cannot limit a creation to one name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [cede-authority, cede-notifications], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cede], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cede, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cede}
subjects: [{kind: ServiceAccount, name: cede, namespace: {{ .Release.Namespace }}}]
{{- with .Values.workloadKinds }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cede-workload-kinds}
rules:
  {{- range . }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list, watch, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cede-workload-kinds}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cede-workload-kinds}
subjects: [{kind: ServiceAccount, name: cede, namespace: {{ $.Release.Namespace }}}]
{{- end }}
