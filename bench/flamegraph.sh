#!/usr/bin/env bash
# Draws a flame graph of a load run, as target/profiling/flamegraph.svg.
#
#   bench/flamegraph.sh                       one shard and 64 connections, against the built-in origin
#   bench/flamegraph.sh -t1 -c256 -d10s URL   any arguments of `ringfetch load`
set -euo pipefail

require() {
    command -v "$1" >/dev/null || { echo "flamegraph.sh: $1 is not installed; run: $2" >&2; exit 1; }
}
require perf "sudo apt install linux-perf"
require inferno-flamegraph "cargo install inferno"
if ! perf stat -e cpu-clock true >/dev/null 2>&1; then
    echo "flamegraph.sh: perf may not sample here; \`ringfetch doctor\` shows the fix" >&2
    exit 1
fi

root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
out=$target/profiling
RUSTFLAGS="${RUSTFLAGS:-} -C force-frame-pointers=yes" cargo build --profile profiling \
    --package ringfetch-bench --manifest-path "$root/Cargo.toml" --target-dir "$target"

if [ $# -eq 0 ]; then
    exec 3< <(exec "$out/ringfetch" serve --listen 127.0.0.1:0)
    origin=$!
    trap 'kill "$origin"' EXIT
    read -r _ _ url <&3
    set -- -t1 -c64 -d5s "$url"
fi

# cpu-clock is a kernel timer, so it needs no hardware counters. The odd rate keeps it out of step
# with an open loop's round ones.
perf record -e cpu-clock -F 4999 --call-graph fp -o "$out/perf.data" -- "$out/ringfetch" load "$@"
perf script -i "$out/perf.data" --no-inline | inferno-collapse-perf --kernel >"$out/stacks.folded"
inferno-flamegraph --title "ringfetch load" --colors rust --minwidth 0.1 "$out/stacks.folded" >"$out/flamegraph.svg"
echo "wrote $out/flamegraph.svg"
