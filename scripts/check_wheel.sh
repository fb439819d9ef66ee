#!/usr/bin/env bash
# Installs a wheel outside the checkout and uses it, with no GPU.
#
#   check_wheel.sh         what `pip install .` builds, on the build's PyTorch
#   check_wheel.sh WHEEL   that wheel, on the build's PyTorch and on the newest one
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/build.sh"
source "$root/scripts/python.sh"

wheel=${1:+$(readlink -f "$1")}
build tilewright_package fake_driver worker_tests
require_torch
prepare_python_venv

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH TILEWRIGHT_DB TILEWRIGHT_LIBTORCH TILEWRIGHT_NVRTC

# From the build folder's objects. The wheel's build writes its own settings into the cache.
build_with_pip() (
  flock 9
  cp "$build_folder/CMakeCache.txt" "$scratch"
  trap 'cp "$scratch/CMakeCache.txt" "$build_folder"' EXIT
  "$python_venv/bin/python" -m pip wheel --quiet --disable-pip-version-check "$root" \
    --no-build-isolation --no-deps --wheel-dir "$scratch" \
    --config-settings "build-dir=$build_folder" --config-settings cmake.define.BUILD_TESTING=ON
) 9>"$build_folder/lock"

use_command() {
  local flux=(attention batch=1 seq_len=4224 heads=24 head_dim=128 dtype=bf16)
  "$1/bin/tilewright" compile "${flux[@]}" --arch sm_90a --winners
  [[ -n $(find "$XDG_CACHE_HOME/tilewright/cubins" -type f) ]] || fail "compile left no cubin"
  "$1/bin/tilewright" export --shipped >shipped.jsonl
  "$build_folder/bin/tilewright" export --shipped | cmp - shipped.jsonl ||
    fail "the wheel lacks the shipped winners"
  "$1/bin/python" "$root/tests/wheel/use_package.py"
}

use_from_c() {
  local driver=$build_folder/tests/api/libcuda.so.1 headers
  headers=$(sed -n 's/^CUDA_H_FOLDER:PATH=//p' "$build_folder/CMakeCache.txt")
  cmake -S "$root/examples/c" -B "$1/c" "-DCMAKE_PREFIX_PATH=$(site_packages_of "$1")/tilewright" \
    "-DCUDA_H_FOLDER=$headers" "-DCUDA_DRIVER=$driver" --no-warn-unused-cli >/dev/null
  cmake --build "$1/c" >/dev/null
  [[ $(LD_LIBRARY_PATH=$(dirname "$driver") "$1/c/attention") == "ran "* ]] ||
    fail "the C example does not run on the wheel's library"
}

# check_beside NAME SITE_PACKAGES: in an environment that has that folder's PyTorch.
check_beside() {
  local venv=$scratch/$1
  export XDG_CACHE_HOME=$venv/cache
  create_venv "$venv"
  echo "$2" >"$(site_packages_of "$venv")/torch.pth"
  ln -s "$2/nvidia" "$(site_packages_of "$venv")"
  install_in_venv "$venv" --no-deps "$wheel"
  use_command "$venv"
  use_from_c "$venv"
}

if [[ -z $wheel ]]; then
  build_with_pip
  wheel=$(echo "$scratch"/tilewright-*.whl)
fi
check_beside pinned "$(<"$build_folder/site-packages")"

if (($#)); then
  newest=$root/.deps/newest-torch
  install_in_venv "$newest" --upgrade torch
  check_beside newest "$(site_packages_of "$newest")"
  TILEWRIGHT_LIBTORCH=$(site_packages_of "$newest")/torch/lib \
    "$build_folder/bin/worker_tests" --gtest_brief=1
  site_packages_of "$python_venv" >"$(site_packages_of "$scratch/newest")/with-pytest.pth"
  "$scratch/newest/bin/python" -m pytest --quiet -rf \
    "$root"/tests/python/test_{attention,diffusers,failures,pytorch_tools,rotary,sdpa,transformers}.py \
    "$root"/tests/python/test_{flex_attention,flex_translation,loaded_ops,masks,prologue}.py
fi
say "the wheel works: $(du -h "$wheel")"
