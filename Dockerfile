# The training image. See docs/docker.md.
ARG BASE=python:3.14-slim
FROM ${BASE}

# "gpu" adds the CUDA libraries. The host then needs NVIDIA's container toolkit.
ARG DEVICE=cpu

COPY constraints.txt pyproject.toml setup.cfg setup.py README.md /src/
COPY configs /src/configs
COPY rewardsim_tf /src/rewardsim_tf
RUN case "$DEVICE" in \
        cpu) extra="" ;; \
        gpu) extra="[gpu]" ;; \
        *) echo "DEVICE must be cpu or gpu" >&2; exit 1 ;; \
    esac \
    && python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src$extra" \
    && rm -r /src \
    && useradd --create-home --uid 1000 trainer \
    && install -d -o trainer -g trainer /data

ENV PATH=/opt/venv/bin:$PATH
USER 1000:1000
# Mount a volume here.
WORKDIR /data

# The exec form, so that SIGTERM reaches the trainer and it writes a checkpoint.
ENTRYPOINT ["rewardsim-tf"]
CMD ["train", "rotation"]
