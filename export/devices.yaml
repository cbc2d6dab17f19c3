# The resources of the service `train` in compose.yaml, for each value of DEVICE.
services:
  cpu: {}
  gpu:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
