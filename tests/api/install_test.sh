#!/usr/bin/env bash
# Installs the library from a finished build, then builds the examples against it and runs them.
# Usage: install_test.sh BUILD EXAMPLES CUDA_H_FOLDER FAKE_DRIVER
set -euo pipefail
build=$1 examples=$2 cuda_h_folder=$3 fake_driver=$4

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache
LD_LIBRARY_PATH=$(dirname "$fake_driver")
export LD_LIBRARY_PATH
unset TILEWRIGHT_DB

fail() {
  echo "$*" >&2
  exit 1
}

cmake --install "$build" --component library --prefix "$work/staged"
mv "$work/staged" "$work/prefix" # an installation may be moved

library=$(find "$work/prefix" -name libtilewright.so)
diff <(nm --dynamic --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }' | sort) \
  <(grep -oP '^TW_EXPORT .*?\Ktw_\w+' "$work/prefix/include/tilewright/tilewright.h" | sort) ||
  fail "the library's symbols are not those of its header"
if readelf --dynamic "$library" | grep -E 'NEEDED.*(torch|c10|cuda|nvrtc)'; then
  fail "the library must load without these"
fi

for language in c cpp; do
  cmake -S "$examples/$language" -B "$work/$language" "-DCMAKE_PREFIX_PATH=$work/prefix" \
    "-DCUDA_H_FOLDER=$cuda_h_folder" "-DCUDA_DRIVER=$fake_driver" \
    -DCMAKE_C_FLAGS='-Wall -Wextra -Wpedantic -Werror' \
    -DCMAKE_CXX_FLAGS='-Wall -Wextra -Wpedantic -Werror' --no-warn-unused-cli
  cmake --build "$work/$language"
done

if errors=$(TILEWRIGHT_NVRTC=$work/absent "$work/c/attention" 2>&1); then
  fail "it ran with neither NVRTC nor a cached kernel"
fi
[[ $errors == *TILEWRIGHT_NVRTC* ]] || fail "the error does not name the cause: $errors"

[[ $("$work/c/attention") == "ran "* ]] || fail "the C example failed"
[[ $("$work/cpp/decode") == "ran "* ]] || fail "the C++ example failed"
[[ $(TILEWRIGHT_NVRTC=$work/absent "$work/cpp/decode") == *" 0 compiled" ]] ||
  fail "a cached kernel did not run without NVRTC"
