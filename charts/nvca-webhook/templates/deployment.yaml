{{- $v := .Values -}}
{{- $proxyFiles := and (eq $v.proxy.source "static") (or $v.proxy.credentialsSecret $v.proxy.trustedCA) -}}
{{- $exceptions := include "nvca-webhook.exceptionParts" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
{{ include "nvca-webhook.metadata" (list . "" true (dict "annotations" $v.deploymentAnnotations)) }}
spec:
  {{- if hasKey $v "replicas" }}
  replicas: {{ $v.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      {{- /* On the host's network a new pod may have to wait for an old one's ports. */}}
      maxUnavailable: {{ if and $v.hostNetwork (gt (int $v.replicas) 1) }}1{{ else }}0{{ end }}
  selector:
    matchLabels:
      {{- include "nvca-webhook.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* The config travels with the pod: a change rolls the pods, and an old pod that restarts keeps its own. */}}
      {{- $annotations := merge (dict "nvca-webhook.io/config" (include "nvca-webhook.config" .)) ($v.podAnnotations | default dict) }}
      {{- include "nvca-webhook.annotationsAndLabels" (list . (dict "annotations" $annotations "labels" $v.podLabels)) | nindent 6 }}
    spec:
      {{- include "nvca-webhook.podSettings" . | nindent 6 }}
      {{- if $v.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: webhook
          image: {{ include "nvca-webhook.image" . | quote }}
          {{- with $v.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: [/usr/bin/nvca-webhook, serve, --config, /etc/nvca-webhook/config.yaml]
          env:
            {{- $own := list
              (include "nvca-webhook.fieldVariable" (list "POD_NAME" "metadata.name") | fromJson)
              (include "nvca-webhook.fieldVariable" (list "POD_NAMESPACE" "metadata.namespace") | fromJson)
            }}
            {{- if $v.nvcaRoutes.enabled }}
              {{- $own = append $own (dict "name" "NVCA_KATA_RUNTIME_CLASS_GPU" "value" ($v.nvcaRoutes.kataGpuClass | default "")) }}
              {{- $own = append $own (dict "name" "NVCA_KATA_RUNTIME_CLASS_NON_GPU" "value" $v.nvcaRoutes.kataNonGpuClass) }}
              {{- with $v.nvcaRoutes.storageClassName }}
                {{- $storage := dict "enabled" true "storageClassName" . | toJson | b64enc }}
                {{- $own = append $own (dict "name" "NVCA_INTERNAL_PERSISTENT_STORAGE_CONFIG_JSON_BASE64" "value" $storage) }}
              {{- end }}
            {{- end }}
            {{- include "nvca-webhook.env" (list $own $v.extraEnv) | nindent 12 }}
          ports:
            - {name: webhook, containerPort: {{ $v.ports.webhook }}, protocol: TCP}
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
          securityContext: {{ include "nvca-webhook.containerSecurityContext" . }}
          volumeMounts:
            - {name: config, mountPath: /etc/nvca-webhook, readOnly: true}
            {{- if $proxyFiles }}
            - {name: proxy, mountPath: /etc/nvca-webhook-proxy, readOnly: true}
            {{- end }}
            {{- if $exceptions }}
            - {name: exceptions, mountPath: /etc/nvca-webhook-exceptions, readOnly: true}
            {{- end }}
            {{- range $v.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['nvca-webhook.io/config']
        {{- if $proxyFiles }}
        {{- /* A failed upgrade may take away the right to read these, and an old pod must still be able to restart. */}}
        - name: proxy
          projected:
            sources:
              {{- with $v.proxy.credentialsSecret }}
              - secret: {name: {{ quote . }}, optional: true}
              {{- end }}
              {{- with $v.proxy.trustedCA }}
              - configMap: {name: {{ quote . }}, optional: true}
              {{- end }}
        {{- end }}
        {{- with $exceptions }}
        - name: exceptions
          projected:
            sources:
              {{- range $name, $_ := . }}
              - configMap: {name: {{ $name }}}
              {{- end }}
        {{- end }}
        {{- range $v.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
