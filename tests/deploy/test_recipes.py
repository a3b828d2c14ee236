"""The files in deploy/ and jobs/. `.ci/run` installs the validators."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

import distlda
from distlda.commands.run import read_job
from tests.support.commands import REPOSITORY, read_result

DEPLOY = REPOSITORY / "deploy"


def validate(program, *arguments, **options):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"needs {program}")
    ran = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


def test_the_example_jobs_run(s3, bucket, collection, weights, tmp_path):
    s3.put(str(collection), f"{bucket}/photos", recursive=True)
    summaries = {}
    for name in ("train", "nightly", "retrain"):
        text = (REPOSITORY / f"jobs/{name}.toml").read_text().replace("s3://", f"{bucket}/")
        text = text.replace('command = "train"', f'command = "train"\nweights = "{weights}"')
        (tmp_path / "job.toml").write_text(text)
        summaries[name] = distlda.run(tmp_path / "job.toml")["steps"]
    assert [step["computed"] for steps in summaries.values() for step in steps] == [
        200,
        40,
        240,
        0,
        0,
    ]
    assert distlda.info(f"{bucket}/tagging/tags")["model"] == summaries["retrain"][0]["model"]
    assert len({row[0] for row in read_result(f"{bucket}/tagging/tags")}) == 240


@pytest.mark.parametrize(
    "job", sorted((REPOSITORY / "jobs").glob("*.toml")), ids=lambda job: job.name
)
def test_every_job_file_is_valid(job):
    assert read_job(str(job), {})


def test_compose_is_valid_and_publishes_only_minio_on_loopback():
    chosen = {"DISTLDA_USER": "1000:1000", "MINIO_IMAGE": "minio"}
    chosen |= {"AWS_ACCESS_KEY_ID": "name", "AWS_SECRET_ACCESS_KEY": "password"}
    words = ("-f", DEPLOY / "compose.yaml", "--profile", "job", "config", "--format", "json")
    services = json.loads(validate("docker-compose", *words, env=os.environ | chosen))["services"]
    assert [service["user"] for service in services.values()] == ["1000:1000"] * 4
    published = [
        (name, port["host_ip"]) for name, s in services.items() for port in s.get("ports", ())
    ]
    assert published == [("minio", "127.0.0.1")]


def test_kubernetes_resources_are_valid_and_not_root(tmp_path):
    """The validator has no schema for a DaskCluster, so it gets what the operator makes of one."""
    cluster = yaml.safe_load((DEPLOY / "kubernetes/cluster.yaml").read_text())["spec"]
    pods = [cluster["scheduler"]["spec"], cluster["worker"]["spec"]]
    made = [*(("Pod", pod) for pod in pods), ("Service", cluster["scheduler"]["service"])]
    resources = [
        {"apiVersion": "v1", "kind": k, "metadata": {"name": "a"}, "spec": s} for k, s in made
    ]
    (tmp_path / "made.yaml").write_text(yaml.safe_dump_all(resources))
    nightly = DEPLOY / "kubernetes/nightly.yaml"
    assert (
        validate("kubernetes-validate", "--strict", tmp_path / "made.yaml", nightly).count("INFO")
        == 4
    )
    pods.append(
        yaml.safe_load(nightly.read_text())["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    )
    assert all(pod["securityContext"]["runAsNonRoot"] for pod in pods)


def test_systemd_units_are_valid(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        # The verifier insists that the program exists.
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/distlda/bin/distlda", "/bin/true")
        )
    assert "distlda." not in validate("systemd-analyze", "verify", *tmp_path.iterdir())
