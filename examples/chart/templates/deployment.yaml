apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: {{ .Values.replicas }}
  # The quota has no GPU to spare for the extra pod of a rolling update.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: inference
          image: {{ .Values.image | quote }}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
          securityContext:
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
