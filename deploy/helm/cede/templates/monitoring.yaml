{{- if .Values.monitoring.operator }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: cede, namespace: {{ .Release.Namespace }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cede}
  endpoints:
    - {port: http, honorLabels: true, bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: cede, namespace: {{ .Release.Namespace }}}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cede-metrics-reader}
rules: [{nonResourceURLs: [/metrics], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cede-metrics-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cede-metrics-reader}
subjects: [{{ merge (dict "kind" "ServiceAccount") .Values.monitoring.serviceAccount | toJson }}]
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cede-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  cede.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
