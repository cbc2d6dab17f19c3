# TF Serving for the export that is mounted at /data/exports/rewardsim. See docs/docker.md.
ARG BASE=tensorflow/serving:2.21.0
FROM ${BASE}

COPY models.config batching.config /config/
# On a GPU base image, allocate GPU memory as needed instead of all of it at start-up.
ENV TF_FORCE_GPU_ALLOW_GROWTH=true
USER 1000:1000
# Batching is off: one invalid or differently shaped request would fail the others in its batch.
ENTRYPOINT ["tensorflow_model_server", \
    "--port=8500", "--rest_api_port=8501", \
    "--model_config_file=/config/models.config", \
    "--enable_grpc_healthcheck_service"]
