#!/usr/bin/env bash
# The figures of docs/service.md: benchmarks/service.sh [RECORDS]
# It needs no GPU, and 4 GB in TMPDIR for the default of a million records, which are made up.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/build.sh"
records=${1:-1000000}

install_packages wrk curl
build tilewright tilewright-compiler scripted-worker fake_driver
program=$build_folder/bin/tilewright

scratch=$(mktemp -d)
service=
trap '[[ -z $service ]] || kill "$service"; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
export TILEWRIGHT_DB=$scratch/tuning.db XDG_CACHE_HOME=$scratch TILEWRIGHT_LOG=warning
unset TILEWRIGHT_TOKEN

say "making $records records"
"$program" export --shipped | python3 "$root/benchmarks/service_rows.py" "$records" urls >rows.jsonl
"$program" import rows.jsonl >&2
head -n $((records / 5)) rows.jsonl | sed 's/Made-up/Other made-up/' >more.jsonl
rm rows.jsonl
sync

# A job's compiles and writes are real. Its GPU is not.
printf '#!/bin/sh\nexec %q "{}"\n' "$build_folder/bin/scripted-worker" >worker
chmod +x worker
mkfifo announcement
start=$EPOCHREALTIME
TILEWRIGHT_WORKER=$scratch/worker LD_LIBRARY_PATH=$build_folder/tests/api \
  "$program" serve --port 0 --no-idle-tuning >announcement &
service=$!
read -r url <announcement

seconds_since() { awk -v from="$1" -v to="$EPOCHREALTIME" 'BEGIN { printf "%.1f s", to - from }'; }
memory() {
  awk '/VmHWM/ { peak = $2 } /VmRSS/ { printf "%.0f MB, peak %.0f MB", $2 * 1.024e-3, peak * 1.024e-3 }' \
    "/proc/$service/status"
}
report() { printf '%-16s %s [%s]\n' "$1" "$2" "$(memory)"; }
ask() { curl --silent --show-error --fail-with-body -H 'Content-Type: application/json' "$@"; }

# load NAME SECONDS THREADS [unseen]
load() {
  report "$1" "$(wrk --connections 64 --duration "$2s" --threads "$3" \
    --script "$root/benchmarks/service.lua" "$url" -- urls "${@:4}" | sed -n 's/^result: //p')"
}

report start "$(seconds_since "$start") for $(wc -l <urls) winners"
load "first 5 s" 5 1
for round in 1 2 3; do load "lookups $round" 10 1; done
load "each connection" 10 64

ask -X POST --upload-file more.jsonl "$url/v1/records" >imported &
importer=$!
load "during import" 10 1
[[ ! -s imported ]] || say "the import did not last the load"
wait "$importer"
report import "$(<imported)"

job=$(ask --data '{"suite": "flux"}' "$url/v1/jobs" | cut -d '"' -f 4)
load "during a job" 10 1
ask "$url/v1/jobs/$job" | grep -q '"state": "running"' || say "the job did not last the load"
ask -X DELETE "$url/v1/jobs/$job" >/dev/null

for round in 1 2; do load "unseen sizes $round" 10 1 unseen; done

start=$EPOCHREALTIME
lines=$(ask "$url/v1/records?all=1" | wc -l)
report export "$(seconds_since "$start") for $lines rows"
start=$EPOCHREALTIME
ask "$url/" >page.html
report page "$(seconds_since "$start")"
