"""Validates the Kubernetes manifests."""

from string import Template

from support import ROOT, find_tool, run_command


def test_kubernetes_validate_accepts_the_manifests(tmp_path):
    names = ["shards-job.yaml", "merge-job.yaml"]
    for name in names:
        text = Template((ROOT / "deploy" / name).read_text()).substitute(IMAGE="image", SHARDS=4, START_AT=1800000000)
        (tmp_path / name).write_text(text)
    completed = run_command(find_tool("kubernetes-validate"), "--strict", *names, cwd=tmp_path)
    # The validator also exits with 0 for a kind that it has no schema for.
    assert completed.stdout.count(" passed for resource job/") == len(names), completed.stdout
