# One image for every part that runs Python or Spark. From the repository's root:
#   docker build --file infra/Dockerfile --tag eirm .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY eirm_core eirm_core
COPY jobs jobs
COPY pipelines pipelines
RUN pip install --no-cache-dir --constraint constraints.txt ".[service]"
COPY --chmod=755 infra/entrypoint.sh /usr/local/bin/entrypoint

RUN useradd --uid 1000 --create-home eirm && install -d -o eirm /cycles
USER 1000
WORKDIR /home/eirm
ENV DO_NOT_TRACK=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    NUMBA_CACHE_DIR=/home/eirm/kernels \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/eirm/prefect-ui \
    PYSPARK_PYTHON=/usr/local/bin/python \
    SPARK_CONF_DIR=/home/eirm/spark
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["eirm", "--help"]
