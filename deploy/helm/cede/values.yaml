# `cargo xtask dist` builds the image. Push it where the cluster can pull it, as docs/releases.md shows.
image:
  repository: cede
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs a database.
replicas: 1

database:
  # A Secret whose key `url` is a PostgreSQL URL. Without one, the history is SQLite on a volume.
  secretName: ""
  volume:
    size: 2Gi
    storageClassName: ""

# Where browsers reach the console, such as https://cede.example.com. Company sign-in needs it.
consoleUrl: ""
sessionLifetime: 10h

# Sign-in through OpenID Connect. Give the claims and prefixes the values that kube-apiserver has.
signIn:
  issuerUrl: ""
  clientId: ""
  # A Secret whose key `clientSecret` is the client's secret. Only a cluster with a consoleUrl uses it.
  secretName: ""
  # An empty value leaves the flag's default.
  scopes: []
  usernameClaim: ""
  usernamePrefix: ""
  groupsClaim: ""
  groupsPrefix: ""

clusters:
  # This cluster's name in its console.
  name: ""
  # The other clusters that this console shows, such as {east: "https://cede.east.example.com"}.
  others: {}

trust:
  # A ConfigMap whose key `ca.crt` has further authorities, for the provider and the other clusters.
  configMapName: ""

# Further flags of `cede serve`, such as --prometheus-url=http://prometheus.monitoring.svc:9090.
extraArgs: []

# Rights on the kinds that the Settings describe under workloadKinds.
# - {apiGroups: [example.com], resources: [trainings]}
workloadKinds: []

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus operator.
  operator: false
  # Prometheus's service account, which is allowed to read /metrics.
  serviceAccount: {name: prometheus, namespace: monitoring}
  # A ConfigMap with the dashboard, for Grafana's sidecar.
  dashboard: false

# A system class comes with the ResourceQuota that GKE demands for it.
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 100m, memory: 256Mi}
nodeSelector: {}
tolerations: []
