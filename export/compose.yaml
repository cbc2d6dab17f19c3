# Train, export, serve and show TensorBoard: docker compose -f export/compose.yaml up --build
# With DEVICE=gpu, training uses the host's NVIDIA GPUs.
name: rewardsim

x-trainer: &trainer
  build:
    context: ..
    args:
      DEVICE: ${DEVICE:-cpu}
  volumes:
    - data:/data

services:
  train:
    <<: *trainer
    command: [train, "${PRESET:-rotation}", --out, "runs/${PRESET:-rotation}"]
    extends:
      file: devices.yaml
      service: ${DEVICE:-cpu}
    stop_grace_period: 1m

  export:
    <<: *trainer
    command: [export, "runs/${PRESET:-rotation}", --out, exports/rewardsim]
    depends_on:
      train:
        condition: service_completed_successfully

  serve:
    build: .
    volumes:
      - data:/data:ro
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    depends_on:
      export:
        condition: service_completed_successfully

  tensorboard:
    <<: *trainer
    entrypoint: [tensorboard, --bind_all, --logdir, "runs/${PRESET:-rotation}/tensorboard"]
    ports:
      - 127.0.0.1:6006:6006

volumes:
  data:
