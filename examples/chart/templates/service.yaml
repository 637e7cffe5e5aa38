apiVersion: v1
kind: Service
metadata:
  name: entrypoint
spec:
  selector: {app: inference}
  ports:
    - {port: 8000, targetPort: http}
