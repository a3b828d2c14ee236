"""The files in deploy/ and jobs/. `.ci/run` installs the validators."""

import json
import os
import shutil
import signal
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
import yaml

import distlda
from distlda.commands.run import read_job
from tests.support.commands import (
    REPOSITORY,
    fault_environment,
    finish,
    free_port,
    read_result,
    wait_until,
)
from tests.support.servers import dask_cluster, tls_environment

DEPLOY = REPOSITORY / "deploy"


def validate(program, *arguments, **options):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"needs {program}")
    ran = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


@pytest.mark.slow
def test_the_example_jobs_run(s3, bucket, collection, weights, tmp_path):
    s3.put(str(collection), f"{bucket}/photos", recursive=True)
    summaries = {}
    for name in ("train", "nightly", "retrain"):
        text = (REPOSITORY / f"jobs/{name}.toml").read_text().replace("s3://", f"{bucket}/")
        text = text.replace('command = "train"', f'command = "train"\nweights = "{weights}"')
        (tmp_path / "job.toml").write_text(text)
        summaries[name] = distlda.run(tmp_path / "job.toml")["steps"]
    # The nightly job finds the 200 training photos in the model's store.
    computed = [step["computed"] for steps in summaries.values() for step in steps]
    assert computed == [200, 40, 40, 0, 0]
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
    assert [service["image"] for service in services.values() if "build" in service] == ["distlda"]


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
    others = (tmp_path / "made.yaml", nightly, DEPLOY / "kubernetes/network-policy.yaml")
    assert validate("kubernetes-validate", "--strict", *others).count("INFO") == 5
    pods.append(
        yaml.safe_load(nightly.read_text())["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    )
    assert all(pod["securityContext"]["runAsNonRoot"] for pod in pods)


@pytest.mark.slow
def test_the_operator_can_scale_a_tls_cluster_and_sees_no_other_page(tmp_path):
    """The requests are those of dask-kubernetes 2026.3's controller."""
    cluster = yaml.safe_load((DEPLOY / "kubernetes/cluster.yaml").read_text())["spec"]
    variables = cluster["scheduler"]["spec"]["containers"][0]["env"]
    env = tls_environment(tmp_path / "tls") | {one["name"]: one["value"] for one in variables}
    port = free_port()

    def ask(path, body=None):
        with urlopen(f"http://127.0.0.1:{port}/{path}", body, timeout=60) as answer:
            return json.load(answer)

    with dask_cluster(workers=1, env=env, protocol="tls", http_port=port):
        (worker,) = wait_until(lambda: ask("api/v1/get_workers")["workers"])
        assert ask("api/v1/adaptive_target") == {"workers": 0}
        assert "idle_since" in ask("api/v1/check_idle")
        retired = ask("api/v1/retire_workers", b'{"n": 1}')
        assert [one["name"] for one in retired.values()] == [worker["name"]]
        with pytest.raises(HTTPError, match="404"):
            ask("json/identity.json")


@pytest.mark.slow
def test_the_slurm_recipe_replaces_a_job_that_reaches_its_wall_time(photos, tmp_path):
    """Two scripts stand in for Slurm. A job's id is that of its process group."""
    scripts = {
        "sbatch": 'cp "$1" job.$$; setsid bash job.$$ > log.$$ 2>&1 & echo $! | tee -a submitted',
        "scancel": 'kill -KILL -- "-$1"',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    step = 'command = "ingest"\nsource = "photos"\nstore = "store"\ndescriptor = "colour"'
    (tmp_path / "job.toml").write_text(f"[[step]]\n{step}")
    env = fault_environment(tmp_path, "pause:2:receipts/") | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s",
    }
    line = [
        sys.executable,
        DEPLOY / "slurm/run_job.py",
        "job.toml",
        "--workers=1",
        "--interface=lo",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    running = subprocess.Popen(line, cwd=tmp_path, env=os.environ | env, **pipes)
    try:
        wait_until(lambda: (tmp_path / "fired").exists() or running.poll(), seconds=180)
        os.killpg(int((tmp_path / "submitted").read_text()), signal.SIGKILL)
    finally:
        out, _ = finish(running)
    assert json.loads(out)["steps"][0]["images"] == 40
    assert len((tmp_path / "submitted").read_text().split()) == 2


def test_systemd_units_are_valid(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        # The verifier insists that the program exists.
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/distlda/bin/distlda", "/bin/true")
        )
    assert "distlda." not in validate("systemd-analyze", "verify", *tmp_path.iterdir())
