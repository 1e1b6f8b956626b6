# One image for Ray's nodes and for the MLflow server. From the root of this repository:
#   docker build -f deploy/Dockerfile -t tail-dist --build-arg TAIL_DIST_COMMIT=$(git rev-parse HEAD) .
FROM python:3.11-slim

# KubeRay's health checks call wget, and Triton needs a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/tail-dist
COPY pyproject.toml hatch_build.py constraints.txt README.md ./
COPY tail_dist tail_dist
ARG TAIL_DIST_COMMIT
# The last three let the MLflow server check passwords, and use PostgreSQL and S3.
RUN pip install --no-cache-dir --constraint constraints.txt \
    ".[sb3,mujoco,box2d,onnx,gpu]" "mlflow[auth]" psycopg2-binary boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
COPY --chown=ray examples examples
COPY --chown=ray tune_configs tune_configs
ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
