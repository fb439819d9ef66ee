# The project's own Python environment. Source scripts/build.sh first.
# shellcheck shell=bash

python_venv=${root:?}/.deps/python

# share_torch VENV: lends it the PyTorch of the build, behind its own packages.
share_torch() { cp "${build_folder:?}/site-packages" "$(site_packages_of "$1")/torch.pth"; }

prepare_python_venv() {
  local requirements=$root/scripts/requirements.txt stamp=$python_venv/requirements.txt
  if cmp -s "$requirements" "$stamp" && [[ $stamp -nt $build_folder/site-packages ]]; then
    return
  fi
  say "installing scripts/requirements.txt into $python_venv"
  create_venv "$python_venv"
  share_torch "$python_venv"
  install_in_venv "$python_venv" --requirement "$requirements"
  cp "$requirements" "$stamp"
}

# run_python ARGS: the package is laid out as in the wheel, in the build folder.
run_python() {
  build tilewright_package
  require_torch
  (
    flock 9
    prepare_python_venv
    cmake --install "$build_folder" --component python --prefix "$build_folder/package" >/dev/null
  ) 9>"$build_folder/lock" </dev/null
  PYTHONPATH=$build_folder/package${PYTHONPATH:+:$PYTHONPATH} "$python_venv/bin/python" "$@"
}
