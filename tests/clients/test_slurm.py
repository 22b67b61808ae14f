"""Runs `deploy/shards.sbatch` as a job of two tasks, under a real Slurm on loopback."""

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
    EXIT_FAILED,
    EXIT_INCONCLUSIVE,
    EXIT_PASSED,
    INFERLAB,
    ROOT,
    background_process,
    find_tool,
    free_port,
    listening_addresses,
    read_json_lines,
    read_summary,
    run_command,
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
# The script must also work on a cluster that ends a step at its first failed task.
KillOnBadExit=1
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=node Default=YES
"""
WARMUP_REQUESTS = 4
MEASURED_REQUESTS = 40


@pytest.fixture(scope="module")
def slurm_env():
    """Starts a cluster of one node, and yields the environment in which Slurm's commands reach it."""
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
        for command in [[find_tool("slurmctld"), "-D"], [find_tool("slurmd"), "-D", "-N", "node"]]:
            daemon = stack.enter_context(background_process(command, env=env, cwd=home))
            addresses = wait_until(lambda daemon=daemon: listening_addresses(daemon), f"{command[0]} to listen")
            assert all(address.is_loopback for address in addresses)
        stack.callback(run_command, find_tool("scancel"), "--partition=all", env=env)

        def is_node_idle():
            return run_command(find_tool("sinfo"), "-h", "-o%T", env=env).stdout.strip() == "idle"

        wait_until(is_node_idle, "an idle node")
        yield env


def run_sharded_job(slurm_env, folder, url, exit_code, **keys):
    """Runs the script on entries that each have their own output length, and returns the merged folder."""
    entries = [{"text_input": f"entry {n}", "output_length": n + 2} for n in range(WARMUP_REQUESTS + MEASURED_REQUESTS)]
    (folder / "entries.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    write_spec(folder / "spec.yaml", url, source={"kind": "replay", "path": "entries.jsonl"}, **keys)

    flags = ["--parsable", "--nodes=1", "--ntasks-per-node=2", "--output=job.log"]
    script = [ROOT / "deploy/shards.sbatch", "spec.yaml", "--shard-gap=1s"]
    env = {**slurm_env, "INFERLAB": INFERLAB, "INFERLAB_LEAD_S": "3"}
    job = run_command(find_tool("sbatch"), *flags, *script, env=env, cwd=folder).stdout.strip()

    # `sbatch --wait` polls too rarely, so the test polls by itself.
    def match_final_state():
        state = run_command(find_tool("scontrol"), "--oneliner", "show", "job", job, env=slurm_env).stdout
        return re.search(r"JobState=(?:COMPLETED|FAILED) .* ExitCode=(\S+)", state)

    final_state = wait_until(match_final_state, "the job to end")
    assert final_state[1] == f"{exit_code}:0", (folder / "job.log").read_text()
    return folder / f"results/slurm-{job}/merged"


@pytest.mark.parametrize(
    ("load", "gates", "exit_code"),
    [
        # Only the merge evaluates gates, and it has too few samples for this one.
        pytest.param({"rate": 50}, [{"metric": "ttft_ms.p99", "at_most": 60_000}], EXIT_INCONCLUSIVE, id="open"),
        pytest.param({"concurrency": 5}, [], EXIT_PASSED, id="closed"),
    ],
)
def test_two_tasks_send_every_entry_once_and_merge(slurm_env, start_referee, tmp_path, load, gates, exit_code):
    url = start_referee(first_token_ms=10, gap_ms=0.5)
    load = {**load, "warmup": WARMUP_REQUESTS, "requests": MEASURED_REQUESTS}
    merged = run_sharded_job(slurm_env, tmp_path, url, exit_code, load=load, gates=gates)

    lengths = [entry["output_length"] for entry in read_json_lines(merged / "population.jsonl")]
    assert len(set(lengths)) == WARMUP_REQUESTS + MEASURED_REQUESTS
    opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener_without_proxy.open(url + "/truth") as reply:
        assert sorted(tokens for *_, tokens in json.load(reply)) == sorted(lengths)

    records = read_json_lines(merged / "records.jsonl")
    assert sorted((record["entry"], record["output_tokens"]) for record in records) == list(enumerate(lengths))
    for shard in range(2):
        shard_records = read_json_lines(merged.with_name(f"shard-{shard}") / "records.jsonl")
        shard_entries = {record["entry"] for record in shard_records}
        assert shard_entries
        assert shard_entries == {record["entry"] for record in records if record["shard"] == shard}

    (case,) = read_summary(merged)["cases"]
    assert case["requests"] == {"attempted": MEASURED_REQUESTS, "ok": MEASURED_REQUESTS, "failed": 0}
    measured = [record for record in records if record["phase"] == "measured"]
    latencies = sorted((record["chunks_ns"][-1] - record["sent_ns"]) / 1e6 for record in measured)
    for percent in [50, 90]:
        expected = latencies[math.ceil(percent * MEASURED_REQUESTS / 100) - 1]
        assert case["metrics"]["latency_ms"][f"p{percent}"] == pytest.approx(expected, rel=1e-3)


def test_shards_whose_requests_fail_are_still_merged(slurm_env, failing_server, tmp_path):
    load = {"concurrency": 2, "requests": 10}
    summary = read_summary(run_sharded_job(slurm_env, tmp_path, failing_server, EXIT_FAILED, load=load))
    assert summary["verdict"] == "fail"
    assert summary["cases"][0]["requests"] == {"attempted": 10, "ok": 0, "failed": 10}
