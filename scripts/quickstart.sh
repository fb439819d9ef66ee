#!/usr/bin/env bash
# A short tour of tilewright. Usage: quickstart.sh PATH_OF_TILEWRIGHT
set -euo pipefail

program=${1:?usage: quickstart.sh PATH_OF_TILEWRIGHT}
flux=(attention batch=1 heads=24 head_dim=128 dtype=bf16)
rotary=(rotary batch=1 seq_len=2048 heads=32 head_dim=128 rotary_dim=64 dtype=bf16)

heading() { printf '\n== %s\n' "$*"; }

step() {
  printf '$ tilewright %s\n' "$*"
  "$program" "$@"
}

tour_with_gpu() {
  heading "Tune: compile, check and time the configs of three shapes"
  step tune "${flux[@]}" seq_len=1152
  step tune "${flux[@]}" seq_len=4224
  step tune "${rotary[@]}"

  heading "The winners beside PyTorch's own kernels"
  step bench "${flux[@]}" seq_len=1152
  step bench "${flux[@]}" seq_len=4224
  step bench "${rotary[@]}"
}

tour_without_gpu() {
  heading "No GPU was found. Compile kernels with NVRTC, which needs none"
  step compile "${flux[@]}" seq_len=4224 --arch sm_90a --winners
  step compile "${flux[@]}" seq_len=4224 --arch sm_89 --winners
  step compile "${rotary[@]}" --arch sm_90a --winners
}

gpus=$("$program" gpus --json)
if [[ $gpus == *'"device": 0'* ]]; then
  tour_with_gpu
  export_options=()
  closing="Next: ./run tune flux"
else
  tour_without_gpu
  export_options=(--shipped)
  closing="Nothing was timed here: the times above are stored results from the GPU that they name."
fi

heading "Query a tuned length, then one that nobody tuned"
step query "${flux[@]}" seq_len=4224
step query "${flux[@]}" seq_len=4300

heading "Export the winners as JSONL"
results=$(mktemp --tmpdir tilewright-XXXXXX.jsonl)
echo "\$ tilewright export ${export_options[*]} > $results"
"$program" export "${export_options[@]}" >"$results"
echo "$(wc -l <"$results") rows; the first:"
head -n 1 "$results"

printf '\n%s\n' "$closing"
