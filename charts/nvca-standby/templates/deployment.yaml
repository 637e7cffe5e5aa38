{{- $v := .Values -}}
{{- $agentLabels := include "nvca-standby.agentLabels" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
{{ include "nvca-standby.metadata" (list . "" true (dict "annotations" $v.deploymentAnnotations)) }}
spec:
  {{- if hasKey $v "replicas" }}
  replicas: {{ $v.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "nvca-standby.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $metadata := include "nvca-standby.annotationsAndLabels" (list . (dict "annotations" $v.podAnnotations "labels" $v.podLabels)) | fromYaml }}
      {{- /* The agent's labels put these pods behind the operator's Service. */}}
      {{- mergeOverwrite $metadata (dict "labels" $agentLabels) | toYaml | nindent 6 }}
    spec:
      {{- include "nvca-standby.podSettings" . | nindent 6 }}
      containers:
        - name: standby
          image: {{ include "nvca-standby.image" . | quote }}
          {{- with $v.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: [/usr/bin/nvca-webhook, serve]
          env:
            {{- $settings := dict
              "NVCA_STANDBY_ANSWER" ($v.answer | default "agent")
              "NVCA_STANDBY_FALLBACK_AFTER" $v.fallbackAfter
              "NVCA_STANDBY_RECORD_FAILURES" (include "nvca-standby.recordsFailures" .)
              "NVCA_STANDBY_RECORD_CONFIG_MAP" (include "nvca-standby.record" .)
              "NVCA_WEBHOOK_SVC_ADDRESS" (print ":" $v.ports.webhook)
              "NVCA_WEBHOOK_TLS_SECRET_NAME" "nvca-webhook-tls-server-certs"
              "NVCA_SERVER_PROBE_ADDRESS" (print ":" $v.ports.probes)
              "NVCA_SERVER_SHUTDOWN_DELAY" ($v.server).shutdownDelay
              "NVCA_TLS_CLIENT_CA_FILE" (($v.tls).clientCaFile | default nil)
              "NVCA_TLS_CLIENT_NAMES" (($v.tls).clientNames | default list | join "," | default nil)
              "NVCA_AGENT_LOG_LEVEL" ($v.agent).logLevel
              "NVCA_TELEMETRY_LOG_FORMAT" ($v.telemetry).logFormat
            }}
            {{- $own := list (include "nvca-standby.fieldVariable" (list "POD_NAMESPACE" "metadata.namespace") | fromJson) }}
            {{- range $name, $value := include "nvca-standby.strings" (list $settings) | fromJson }}
              {{- $own = append $own (dict "name" $name "value" $value) }}
            {{- end }}
            {{- include "nvca-standby.env" (list $own $v.extraEnv) | nindent 12 }}
          {{- /* The Service finds its ports by name. With none named http, we get no call meant for the agent. */}}
          ports:
            - {name: webhook-https, containerPort: {{ $v.ports.webhook }}, protocol: TCP}
            - {name: probes, containerPort: {{ $v.ports.probes }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 120
          {{- /* The API server keeps using its connections to a frozen pod, even an unready one, until it is killed. */}}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
            terminationGracePeriodSeconds: 1
          resources: {{ $v.resources | default dict | toJson }}
          securityContext: {{ include "nvca-standby.containerSecurityContext" . }}
          {{- with $v.extraVolumeMounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
      {{- with $v.extraVolumes }}
      volumes: {{ toJson . }}
      {{- end }}
