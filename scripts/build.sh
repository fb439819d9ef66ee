# Installing and building, for ./run and .ci/run, which set $root and source this file.
# shellcheck shell=bash

build_folder=${TILEWRIGHT_BUILD_FOLDER:-${root:?}/build}
torch_venv=$root/.deps/torch
readonly torch_requirement='torch==2.11.*'
# The releases that this PyTorch brings. They are all that building and compiling need of it.
readonly cuda_requirements=(nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96)

say() { echo "run: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

# Installs those of the named Debian packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "there is no apt-get, so these or their equivalents must be installed already: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "ask an administrator to run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  # One unreachable source fails the update, though the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq >&2 || say "going on with the package lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

create_venv() {
  [[ -x $1/bin/pip ]] && return
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv "$1" >&2
}

# install_in_venv FOLDER REQUIREMENT...
install_in_venv() {
  local venv=$1
  shift
  create_venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@" >&2
}

site_packages_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# Sets $site_packages to a folder with CUDA's wheels: the user's, else the project's own.
find_or_install_cuda() {
  site_packages=$(python3 "$root/scripts/find_torch.py") && return
  install_in_venv "$torch_venv" "${cuda_requirements[@]}"
  site_packages=$(site_packages_of "$torch_venv")
}

# Only timing, the tests and the Python package need PyTorch, so it comes when they do.
require_torch() {
  (
    flock 9
    [[ $(<"$build_folder/site-packages") == "$torch_venv"/* ]] || exit 0
    [[ -e $torch_venv/has-torch ]] && exit 0
    say "installing $torch_requirement into $torch_venv (about 3 GB to download, 5 GB on disk)"
    install_in_venv "$torch_venv" "$torch_requirement"
    touch "$torch_venv/has-torch"
  ) 9>"$build_folder/lock" </dev/null
}

# The stamp is written last, so that an interrupted setup starts again.
is_configured() {
  local stamp=$build_folder/site-packages
  [[ $stamp -nt $root/scripts/build.sh && -d $(<"$stamp")/nvidia ]]
}

configure() {
  is_configured && return
  install_packages g++ cmake ninja-build python3 pkgconf libcli11-dev libcpp-httplib-dev \
    libfmt-dev libgmock-dev libgtest-dev libsqlite3-dev libxxhash-dev \
    nlohmann-json3-dev rapidjson-dev zlib1g-dev
  # Boost's releases exclude each other, and any from 1.74 will do.
  [[ -e /usr/include/boost/beast.hpp ]] || install_packages libboost-dev
  find_or_install_cuda
  # A fresh cache: the paths found in another PyTorch must not survive.
  rm -f "$build_folder/CMakeCache.txt"
  cmake -S "$root" -B "$build_folder" -G Ninja "-DTILEWRIGHT_SITE_PACKAGES=$site_packages" >&2
  echo "$site_packages" >"$build_folder/site-packages"
}

# build TARGET...
build() {
  mkdir -p "$build_folder"
  (
    flock 9 # several ./run may start at once, as in a job array
    configure
    # A build with nothing to do stays silent.
    ninja -C "$build_folder" -j "$(nproc)" "$@" 2>&1 |
      sed -uE '/^ninja: (Entering directory|no work to do)|Re-checking globbed/d' >&2
  ) 9>"$build_folder/lock" </dev/null
}
