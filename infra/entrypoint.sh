#!/usr/bin/env bash
# Starts one part of the service in a container, or else runs the command. No server starts without its password.
set -euo pipefail
umask 077
address=$(hostname -i | cut -d ' ' -f 1)

if [ -n "${SPARK_SECRET:-}" ]; then
    mkdir -p "$SPARK_CONF_DIR"
    cat >"$SPARK_CONF_DIR/spark-defaults.conf" <<END
spark.authenticate true
spark.authenticate.secret $SPARK_SECRET
spark.network.crypto.enabled true
spark.driver.host $address
spark.master.rest.enabled false
spark.ui.enabled false
END
fi

spark() {
    : "${SPARK_SECRET:?}"
    # Spark's web pages have no login. This keeps them inside the container.
    SPARK_LOCAL_IP=127.0.0.1 exec spark-class "org.apache.spark.deploy.$1" --host "$address" "${@:2}"
}

case "$1" in
prefect-server)
    export PREFECT_SERVER_API_AUTH_STRING="${PREFECT_API_AUTH_STRING:?}"
    exec prefect server start --host 0.0.0.0 --port 4200
    ;;
prefect-worker)
    exec prefect --no-prompt worker start --pool eirm --type process --install-policy never
    ;;
mlflow-server)
    export MLFLOW_AUTH_ADMIN_PASSWORD="${MLFLOW_TRACKING_PASSWORD:?}" MLFLOW_AUTH_CONFIG_PATH="$HOME/mlflow.ini"
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_ENABLE_AI_GATEWAY=false
    cat >"$MLFLOW_AUTH_CONFIG_PATH" <<END
[mlflow]
default_permission = NO_PERMISSIONS
database_uri = ${MLFLOW_ACCOUNTS_URI//%/%%}
admin_username = admin
auth_cache_ttl_seconds = 60
END
    exec mlflow server --host 0.0.0.0 --port 5000 --app-name basic-auth --workers 2 \
        --allowed-hosts 'mlflow:5000,localhost:*,127.0.0.1:*' --artifacts-destination "${MLFLOW_ARTIFACTS:?}"
    ;;
spark-master)
    spark master.Master --port 7077
    ;;
spark-worker)
    spark worker.Worker --cores "${SPARK_WORKER_CORES:-1}" --work-dir "$HOME/executors" spark://spark-master:7077
    ;;
*)
    exec "$@"
    ;;
esac
