{{- $shared := .Values.database.secretName }}
{{- $several := gt (int .Values.replicas) 1 }}
{{- if and $several (not $shared) }}
{{- fail "several replicas need one history: set database.secretName to a Secret whose key url is a PostgreSQL URL" }}
{{- end }}
{{- $signIn := .Values.signIn | default dict }}
{{- $clusters := .Values.clusters | default dict }}
{{- $trust := (.Values.trust | default dict).configMapName }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: cede, namespace: {{ .Release.Namespace }}}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {type: {{ if $shared }}RollingUpdate{{ else }}Recreate{{ end }}}
  selector:
    matchLabels: {app.kubernetes.io/name: cede}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cede}
    spec:
      serviceAccountName: cede
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cede}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cede
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --kubernetes
            - --data-dir=/data/cede
            - --log-format=json
            - --namespace={{ .Release.Namespace }}
            - --listen=0.0.0.0:7420
            - --webhook-listen=0.0.0.0:8443
            - --webhook-url=https://cede.{{ .Release.Namespace }}.svc
            - --advertise-url=http://cede.{{ .Release.Namespace }}.svc
            - --peer-url=http://$(POD_IP):7420
            {{- with .Values.sessionLifetime }}
            - {{ printf "--session-lifetime=%v" . | quote }}
            {{- end }}
            {{- if $signIn.issuerUrl }}
            {{- $flags := dict
              "console-url" .Values.consoleUrl
              "oidc-issuer-url" $signIn.issuerUrl
              "oidc-client-id" (required "signIn.issuerUrl needs signIn.clientId" $signIn.clientId)
              "oidc-scopes" (join "," $signIn.scopes)
              "oidc-username-claim" $signIn.usernameClaim
              "oidc-username-prefix" $signIn.usernamePrefix
              "oidc-groups-claim" $signIn.groupsClaim
              "oidc-groups-prefix" $signIn.groupsPrefix }}
            {{- range $flag, $value := $flags }}
            {{- if $value }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- with $clusters.name }}
            - {{ printf "--cluster=%v" . | quote }}
            {{- end }}
            {{- range $name, $url := $clusters.others }}
            - {{ printf "--cluster=%s=%s" $name $url | quote }}
            {{- end }}
            {{- if $trust }}
            - --trust=/trust/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with $shared }}
            - name: CEDE_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: url}}
            {{- end }}
            {{- with $signIn.secretName }}
            - name: CEDE_OIDC_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: clientSecret}}
            {{- end }}
          ports:
            - {name: http, containerPort: 7420}
            - {name: webhook, containerPort: 8443}
          # Not /readyz: the webhook must be reachable before a leader can begin to schedule.
          # The timeout is long because an unready server leaves the Service, and projects then accept no pods.
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, initialDelaySeconds: 30, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if $trust }}
            - {name: trust, mountPath: /trust, readOnly: true}
            {{- end }}
      volumes:
        {{- with $trust }}
        - {name: trust, configMap: {name: {{ . | quote }}}}
        {{- end }}
        - name: data
          {{- if $shared }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: cede}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: cede
  namespace: {{ .Release.Namespace }}
  labels: {app.kubernetes.io/name: cede}
spec:
  selector: {app.kubernetes.io/name: cede}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: webhook, port: 443, targetPort: webhook}
{{- if $several }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: cede, namespace: {{ .Release.Namespace }}}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cede}
{{- end }}
{{- if not $shared }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cede
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.database.volume.size }}}}
  {{- with .Values.database.volume.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
{{- end }}
