"""`deploy/shards.sbatch` as a job of two tasks, under a real Slurm on loopback."""

import getpass
import ipaddress
import json
import math
import os
import re
import socket
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import (
    INFERLAB,
    ROOT,
    call,
    free_port,
    json_lines,
    listening,
    running,
    summary,
    tool,
    wait_until,
    write_spec,
)

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
# The script must hold out against a cluster that ends a step at its first failed task.
KillOnBadExit=1
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=node Default=YES
"""
WARMUP, MEASURED = 4, 40


@pytest.fixture(scope="module")
def slurm():
    """The environment in which Slurm's commands reach a cluster of one node."""
    # These daemons take anybody's jobs, and they bind whatever the host's name resolves to.
    host = socket.gethostname()
    assert ipaddress.ip_address(socket.gethostbyname(host)).is_loopback, f"{host} must resolve to loopback"
    with ExitStack() as stack:
        # Unix sockets go here, and pytest's folders can be too long for one.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        for folder in ["state", "spool"]:
            (home / folder).mkdir()
        names = {"host": host.split(".")[0], "user": getpass.getuser(), "home": home}
        (home / "slurm.conf").write_text(CONFIG.format(controller_port=free_port(), node_port=free_port(), **names))
        env = {key: value for key, value in os.environ.items() if not key.startswith(("SLURM", "SBATCH", "SRUN"))}
        env["SLURM_CONF"] = str(home / "slurm.conf")
        for command in [[tool("slurmctld"), "-D"], [tool("slurmd"), "-D", "-N", "node"]]:
            daemon = stack.enter_context(running(command, env=env, cwd=home))
            addresses = wait_until(lambda daemon=daemon: listening(daemon), f"{command[0]} to listen")
            assert all(address.is_loopback for address in addresses)
        stack.callback(call, tool("scancel"), "--partition=all", env=env)
        wait_until(lambda: call(tool("sinfo"), "-h", "-o%T", env=env).stdout.strip() == "idle", "an idle node")
        yield env


def submit(slurm, folder, url, code, **keys):
    """Runs the script on entries that each have their own output length, and gives the merged folder."""
    entries = [{"text_input": f"entry {n}", "output_length": n + 2} for n in range(WARMUP + MEASURED)]
    (folder / "entries.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    write_spec(folder / "spec.yaml", url, source={"kind": "replay", "path": "entries.jsonl"}, **keys)

    flags = ["--parsable", "--nodes=1", "--ntasks-per-node=2", "--output=job.log"]
    script = [ROOT / "deploy/shards.sbatch", "spec.yaml", "--shard-gap=1s"]
    env = {**slurm, "INFERLAB": INFERLAB, "INFERLAB_LEAD_S": "3"}
    job = call(tool("sbatch"), *flags, *script, env=env, cwd=folder).stdout.strip()

    # `sbatch --wait` looks too seldom.
    def ended():
        state = call(tool("scontrol"), "--oneliner", "show", "job", job, env=slurm).stdout
        return re.search(r"JobState=(?:COMPLETED|FAILED) .* ExitCode=(\S+)", state)

    assert wait_until(ended, "the job to end")[1] == f"{code}:0", (folder / "job.log").read_text()
    return folder / f"results/slurm-{job}/merged"


@pytest.mark.parametrize(
    ("load", "gates", "code"),
    [
        # Only the merge judges gates, and it has too few samples for this one.
        pytest.param({"rate": 50}, [{"metric": "ttft_ms.p99", "at_most": 60_000}], 4, id="open"),
        pytest.param({"concurrency": 5}, [], 0, id="closed"),
    ],
)
def test_two_tasks_send_every_entry_once_and_merge(slurm, referee, tmp_path, load, gates, code):
    url = referee(10, 0.5)
    merged = submit(slurm, tmp_path, url, code, load={**load, "warmup": WARMUP, "requests": MEASURED}, gates=gates)

    lengths = [entry["output_length"] for entry in json_lines(merged / "population.jsonl")]
    assert len(set(lengths)) == WARMUP + MEASURED
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "/truth") as reply:
        assert sorted(tokens for *_, tokens in json.load(reply)) == sorted(lengths)

    records = json_lines(merged / "records.jsonl")
    assert sorted((record["entry"], record["output_tokens"]) for record in records) == list(enumerate(lengths))
    for shard in range(2):
        own = {record["entry"] for record in json_lines(merged.with_name(f"shard-{shard}") / "records.jsonl")}
        assert own
        assert own == {record["entry"] for record in records if record["shard"] == shard}

    (case,) = summary(merged)["cases"]
    assert case["requests"] == {"attempted": MEASURED, "ok": MEASURED, "failed": 0}
    measured = [record for record in records if record["phase"] == "measured"]
    latencies = sorted((record["chunks_ns"][-1] - record["sent_ns"]) / 1e6 for record in measured)
    for percent in [50, 90]:
        expected = latencies[math.ceil(percent * MEASURED / 100) - 1]
        assert case["metrics"]["latency_ms"][f"p{percent}"] == pytest.approx(expected, rel=1e-3)


def test_shards_whose_requests_fail_are_still_merged(slurm, failing, tmp_path):
    result = summary(submit(slurm, tmp_path, failing, 1, load={"concurrency": 2, "requests": 10}))
    assert result["verdict"] == "fail"
    assert result["cases"][0]["requests"] == {"attempted": 10, "ok": 0, "failed": 10}
