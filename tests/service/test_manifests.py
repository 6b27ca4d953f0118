"""No container runs here: these read the files only."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from datasets import ROOT

INFRA = ROOT / "infra"
COMPOSE = (INFRA / "compose.yaml").read_text()
PASSWORDS = sorted(set(re.findall(r"\$\{(\w+)", COMPOSE)))
MANIFESTS = list(yaml.safe_load_all((INFRA / "kubernetes.yaml").read_text()))


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    text = (INFRA / "Dockerfile").read_text()
    copied = [name for line in re.findall(r"^COPY (?:--\S+ )?(.*)", text, re.MULTILINE) for name in line.split()[:-1]]
    admitted = re.findall("^!(.*)", (INFRA / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert sorted(copied) == sorted(admitted)
    assert all((ROOT / name).exists() for name in copied)
    assert re.findall("^USER (.*)", text, re.MULTILINE) == ["1000"]
    subprocess.run(["bash", "-n", INFRA / "entrypoint.sh"], check=True)


def test_compose_has_no_password_of_its_own_and_publishes_two_ports_on_loopback():
    services = yaml.safe_load(COMPOSE)["services"].values()
    settings = [setting for service in services for setting in service["environment"].items()]
    assert all(re.search(r"\$\{\w+:\?\}", value) for name, value in settings if re.search("PASSW|SECRET|AUTH", name))
    assert [port for one in services for port in one.get("ports", ())] == ["127.0.0.1:4200:4200", "127.0.0.1:5000:5000"]


@pytest.mark.slow
def test_compose_accepts_the_file_only_with_every_password():
    if os.environ.get("CI") != "true" and not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")

    def accepts(names):
        command = [shutil.which("docker-compose"), "--file", INFRA / "compose.yaml", "config", "--quiet"]
        return subprocess.run(command, env=dict.fromkeys(names, "set")).returncode == 0

    assert accepts(PASSWORDS)
    assert not any(accepts(set(PASSWORDS) - {name}) for name in PASSWORDS)


@pytest.mark.slow
def test_the_manifests_follow_the_schemas_of_kubernetes():
    from kubernetes_validate import validate

    for manifest in MANIFESTS:
        validate(manifest, "1.33", strict=True)


def test_the_manifests_open_nothing_and_name_only_documented_secrets():
    assert not {"Secret", "Ingress"} & {manifest["kind"] for manifest in MANIFESTS}
    assert not [manifest for manifest in MANIFESTS if manifest["kind"] == "Service" and "type" in manifest["spec"]]
    manual, roles = (ROOT / "docs" / "operations.md").read_text(), (INFRA / "entrypoint.sh").read_text()
    for manifest in (manifest for manifest in MANIFESTS if manifest["kind"] == "Deployment"):
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        assert f"\n{container['args'][0]})\n" in roles
        assert all(f"| `{source['secretRef']['name']}` |" in manual for source in container["envFrom"])
