#!/usr/bin/env bash
# Runs a spec as one shard for each Slurm task, merges the shards, and exits with the merge's code.
#
#   sbatch --nodes=4 deploy/shards.sbatch SPEC [FLAGS OF inferlab run]...
#
# Every node must see the binary, the spec and the results folder at the same paths. See docs/shards.md.
#
#SBATCH --job-name=inferlab
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

if [ $# = 0 ]; then
  echo "usage: sbatch --nodes=N shards.sbatch SPEC [FLAGS OF inferlab run]..." >&2
  exit 2
fi

inferlab=${INFERLAB:-inferlab}
out=${INFERLAB_OUT:-results/slurm-$SLURM_JOB_ID}
# Before this time every shard must have fetched its tokenizer and made the population.
start_at=$(($(date +%s) + ${INFERLAB_LEAD_S:-60}))

# One shard's failed requests must not end the others, whatever the cluster's defaults are.
status=0
srun --kill-on-bad-exit=0 --wait=0 --cpu-bind=none --label \
  "$inferlab" run "$@" --shard auto --start-at "$start_at" --out "$out/shard-{shard}" || status=$?

# srun gives its tasks' highest code. 1 is failed requests, which the merge judges. Above it, a shard did not finish.
if [ "$status" -gt 1 ]; then
  echo "a shard exited with $status, so nothing was merged" >&2
  exit "$status"
fi

exec "$inferlab" merge "$out"/shard-* --out "$out/merged" ${INFERLAB_BASELINE:+--baseline "$INFERLAB_BASELINE"}
