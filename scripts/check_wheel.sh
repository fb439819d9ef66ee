#!/usr/bin/env bash
# Builds the wheel from the build folder's objects, installs it outside the checkout, and uses it.
# It needs no GPU.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/build.sh"
source "$root/scripts/python.sh"

build tilewright_package
prepare_python_venv

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

(
  flock 9
  # The wheel's build writes its own settings into the cache.
  cp "$build_folder/CMakeCache.txt" "$scratch"
  trap 'cp "$scratch/CMakeCache.txt" "$build_folder"' EXIT
  "$python_venv/bin/python" -m pip wheel --quiet --disable-pip-version-check "$root" \
    --no-build-isolation --no-deps --wheel-dir "$scratch" \
    --config-settings "build-dir=$build_folder" --config-settings cmake.define.BUILD_TESTING=ON
) 9>"$build_folder/lock"

cd "$scratch"
create_venv venv
share_torch venv
install_in_venv venv --no-index tilewright-*-py3-none-linux_*.whl
unset PYTHONPATH TILEWRIGHT_DB TILEWRIGHT_NVRTC
export XDG_CACHE_HOME=$scratch/cache

flux=(attention batch=1 seq_len=4224 heads=24 head_dim=128 dtype=bf16)
venv/bin/tilewright compile "${flux[@]}" --arch sm_90a --winners
[[ -n $(find cache/tilewright/cubins -type f) ]] || fail "compile left no cubin in the cache"
venv/bin/tilewright query "${flux[@]}" --gpu sm_90a >answer.json
venv/bin/tilewright export --shipped >shipped.jsonl
"$build_folder/bin/tilewright" export --shipped | cmp - shipped.jsonl ||
  fail "the wheel lacks the shipped winners"

venv/bin/python - "${flux[*]}" <<'PYTHON'
import json, pathlib, sys, tilewright

answer = json.loads(pathlib.Path("answer.json").read_text())
assert tilewright.query(sys.argv[1], gpu="sm_90a")["config"] == answer["config"]
loaded = pathlib.Path("/proc/self/maps").read_text().splitlines()
ours = [line for line in loaded if "libtilewright" in line]
assert ours and all(sys.prefix in line for line in ours), ours
PYTHON
say "the wheel works: $(du -h tilewright-*.whl)"
