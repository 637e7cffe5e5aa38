# A Job that NVCA refuses where limits are enforced. Try: nvca-webhook check examples/no-limits.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: warm-up
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: warm-up
          image: inference:1
