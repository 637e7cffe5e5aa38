# What a Helm function's chart might render. Try: nvca-webhook check examples/function.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      containers:
        - name: inference
          image: inference:1
          ports:
            - containerPort: 8000
          resources:
            requests: {cpu: 500m}
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Service
metadata:
  name: entrypoint
spec:
  selector: {app: inference}
  ports:
    - port: 8000
