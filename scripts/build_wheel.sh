#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel into dist/, without root. conda-forge supplies the compiler, an old
# glibc to link against and the libraries, so it needs only micromamba, mamba or conda.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/build.sh"

machine=$(uname -m)
platform=linux-${machine/x86_64/64}
work=$root/.deps/manylinux
conda=$(command -v micromamba || command -v mamba || command -v conda) ||
  fail "this needs micromamba, mamba or conda: see https://mamba.readthedocs.io"

# create_environment NAME PACKAGE...
create_environment() {
  local prefix=$work/$1
  shift
  [[ -e $prefix/packages && $(<"$prefix/packages") == "$*" ]] && return
  say "installing into $prefix: $*"
  rm -rf "$prefix" "$work/build"
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@" >&2
  echo "$*" >"$prefix/packages"
}

create_environment tools "gxx_$platform=13" "sysroot_$platform=2.28" cmake ninja patchelf pip \
  python=3.12
# From 3.51 on, SQLite's usual build would bring 40 MB of ICU with it.
create_environment libraries cli11=2 cpp-httplib=0.18 fmt=11 libboost-headers=1.85 \
  'libsqlite<3.51' nlohmann_json openssl=3 rapidjson xxhash zlib
create_environment oldest libstdcxx-ng=7.5
tools=$work/tools libraries=$work/libraries
"$tools/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
  'auditwheel>=6' 'scikit-build-core>=1.2,<2' "${cuda_requirements[@]}"

rm -rf "$work/notices" "$work/unrepaired"
"$tools/bin/python" "$root/scripts/gather_notices.py" "$work/notices" \
  "$libraries"/conda-meta/{cli11,cpp-httplib,fmt,libboost-headers,libsqlite}-[0-9]*.json \
  "$libraries"/conda-meta/{nlohmann_json,openssl,rapidjson,xxhash}-[0-9]*.json \
  "$tools"/conda-meta/libstdcxx-[0-9]*.json

export PATH=$tools/bin:$PATH CXX=$tools/bin/$machine-conda-linux-gnu-g++
unset CXXFLAGS LDFLAGS
# This compiler would have each program search the compiler's own folder first.
sed -i 's/-rpath [^ }]*//' "$("$CXX" -print-file-name=specs)"
python -m pip wheel --quiet --disable-pip-version-check "$root" --no-build-isolation --no-deps \
  --wheel-dir "$work/unrepaired" -C "build-dir=$work/build" -C "build.tool-args=-j$(nproc)" \
  -C "cmake.define.CMAKE_PREFIX_PATH=$libraries" \
  -C "cmake.define.CMAKE_CXX_FLAGS=-ffile-prefix-map=$root/=" \
  -C "cmake.define.TILEWRIGHT_NOTICES=$work/notices" \
  -C "cmake.define.TILEWRIGHT_OLD_LIBSTDCXX=$work/oldest/lib/libstdc++.so.6"

rm -f "$root"/dist/tilewright-*.whl
AUDITWHEEL_LD_LIBRARY_PATH=$libraries/lib auditwheel repair --plat "manylinux_2_28_$machine" \
  --only-plat --wheel-dir "$root/dist" "$work"/unrepaired/*.whl >&2
ls "$root"/dist/tilewright-*.whl
