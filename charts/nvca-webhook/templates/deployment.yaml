{{- $v := .Values -}}
{{- $proxyFiles := and (eq $v.proxy.source "static") (or $v.proxy.credentialsSecret $v.proxy.trustedCA) -}}
apiVersion: apps/v1
kind: Deployment
{{ include "nvca-webhook.metadata" (list . "" true) }}
spec:
  replicas: {{ $v.replicas }}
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
      labels:
        {{- merge (include "nvca-webhook.labels" . | fromYaml) $v.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The config travels with the pod: a change rolls the pods, and an old pod that restarts keeps its own. */}}
        {{- merge (dict "nvca-webhook.io/config" (include "nvca-webhook.config" .)) $v.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "nvca-webhook.name" . | quote }}
      enableServiceLinks: false
      {{- if $v.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $v $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "nvca-webhook.selector" $ | nindent 14 }}
        {{- end }}
      {{- /* No UID: the image has one, and OpenShift picks its own. */}}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: webhook
          image: {{ print $v.image.repository (ternary (print "@" $v.image.digest) (print ":" ($v.image.tag | default .Chart.AppVersion)) (ne $v.image.digest "")) | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args: [/usr/bin/nvca-webhook, serve, --config, /etc/nvca-webhook/config.yaml]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            {{- if $v.nvcaRoutes.enabled }}
            - name: NVCA_KATA_RUNTIME_CLASS_GPU
              value: {{ $v.nvcaRoutes.kataGpuClass | quote }}
            - name: NVCA_KATA_RUNTIME_CLASS_NON_GPU
              value: {{ $v.nvcaRoutes.kataNonGpuClass | quote }}
            {{- with $v.nvcaRoutes.storageClassName }}
            - name: NVCA_INTERNAL_PERSISTENT_STORAGE_CONFIG_JSON_BASE64
              value: {{ dict "enabled" true "storageClassName" . | toJson | b64enc | quote }}
            {{- end }}
            {{- end }}
            {{- range $v.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $v.ports.webhook }}, protocol: TCP}
            - {name: probes, containerPort: {{ $v.ports.probes }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson $v.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/nvca-webhook, readOnly: true}
            {{- if $proxyFiles }}
            - {name: proxy, mountPath: /etc/nvca-webhook-proxy, readOnly: true}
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
        {{- range $v.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
