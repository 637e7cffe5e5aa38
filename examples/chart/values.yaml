image: registry.example/inference:1
replicas: 1
