# The service on one host. It starts only when every password is set: see docs/operations.md.
name: eirm

x-eirm: &eirm
  image: eirm
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped
  cap_drop: [ALL]

x-s3-account: &s3-account
  AWS_ACCESS_KEY_ID: eirm
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?}

x-s3-client: &s3-client
  <<: *s3-account
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: eirm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/databases.sql}]
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, eirm], interval: 5s, retries: 30}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: >-
      server -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -s3.iam=false
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=1000
    environment: *s3-account
    volumes: ["s3:/data"]
    networks: [cluster]

  bucket:
    <<: *eirm
    restart: on-failure
    command: [python, -c, "import pyarrow.fs as f; f.FileSystem.from_uri('s3://eirm?allow_bucket_creation=true')[0].create_dir('eirm')"]
    environment: *s3-client
    depends_on: [s3]
    networks: [cluster]

  prefect:
    <<: *eirm
    command: [prefect-server]
    environment:
      PREFECT_API_AUTH_STRING: eirm:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://eirm:${POSTGRES_PASSWORD:?}@postgres/prefect
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    depends_on: {postgres: {condition: service_healthy}}
    networks: [database, cluster, outside]

  mlflow:
    <<: *eirm
    command: [mlflow-server]
    environment:
      <<: *s3-client
      MLFLOW_ACCOUNTS_URI: postgresql+psycopg2://eirm:${POSTGRES_PASSWORD:?}@postgres/accounts
      MLFLOW_ARTIFACTS: s3://eirm/mlflow
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://eirm:${POSTGRES_PASSWORD:?}@postgres/mlflow
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FORMS_SECRET:?}
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?}
    ports: ["127.0.0.1:5000:5000"]
    depends_on: {postgres: {condition: service_healthy}}
    networks: [database, cluster, outside]

  spark-master:
    <<: *eirm
    command: [spark-master]
    environment:
      SPARK_SECRET: ${SPARK_SECRET:?}
    networks: [cluster]

  spark-worker:
    <<: *eirm
    command: [spark-worker]
    environment:
      <<: *s3-client
      SPARK_SECRET: ${SPARK_SECRET:?}
    deploy: {replicas: 2}
    depends_on: [spark-master]
    networks: [cluster]

  worker:
    <<: *eirm
    command: [prefect-worker]
    environment:
      <<: *s3-client
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?}
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: eirm:${PREFECT_PASSWORD:?}
      SPARK_SECRET: ${SPARK_SECRET:?}
    volumes: ["cycles:/cycles"]
    depends_on: [prefect, mlflow, spark-worker, bucket]
    networks: [cluster]

configs:
  databases:
    content: CREATE DATABASE prefect; CREATE DATABASE mlflow; CREATE DATABASE accounts;

networks:
  cluster: {internal: true}
  database: {internal: true}
  outside: {}

volumes:
  cycles: {}
  postgres: {}
  s3: {}
