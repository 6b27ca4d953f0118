import pytest

from eirm_core.errors import InputError
from eirm_jobs.engines import choose_engine
from eirm_jobs.spark.options import SparkOptions
from spark_cluster import require_spark


@pytest.fixture(autouse=True)
def no_cluster_in_the_environment(monkeypatch):
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.delenv("PYSPARK_GATEWAY_PORT", raising=False)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("auto", SparkOptions(), "local"),
        ("auto", SparkOptions("local[2]"), "spark"),
        ("auto", SparkOptions(settings={"spark.master": "local[2]"}), "spark"),
        ("auto", SparkOptions(settings={"spark.driver.memory": "2g"}), "local"),
        ("local", SparkOptions("local[2]"), "local"),
        ("spark", SparkOptions(), "spark"),
    ],
)
def test_auto_means_spark_only_on_a_named_cluster(name, options, expected):
    require_spark()
    assert choose_engine(name, options) == expected


@pytest.mark.parametrize("variable", ["SPARK_REMOTE", "PYSPARK_GATEWAY_PORT"])
def test_spark_connect_and_spark_submit_name_a_cluster(variable, monkeypatch):
    require_spark()
    monkeypatch.setenv(variable, "set")
    assert choose_engine("auto", SparkOptions()) == "spark"


def test_without_java_spark_is_refused_and_threads_work(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert choose_engine("auto", SparkOptions()) == "local"
    with pytest.raises(InputError, match="use engine 'local'"):
        choose_engine("spark", SparkOptions())
