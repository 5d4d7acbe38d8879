# shellcheck shell=bash
# Shared by the scripts in this folder: installs Debian packages, and builds.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Installs the packages that are missing. Elsewhere than Debian, it only says what is needed.
need() {
  if ! command -v dpkg-query >/dev/null; then
    echo "not Debian; assuming that you have the likes of: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_micromamba WHO: Debian does not package it.
need_micromamba() {
  command -v micromamba >/dev/null && return
  echo "$1 needs micromamba on the PATH, to install from conda-forge" >&2
  return 3
}

# Runs a command, and shows what it printed only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    return 1
  }
}

# uv unpacks PyTorch's gigabytes of wheels while it downloads them, which pip does not.
install_uv() {
  [[ -x build/uv/bin/uv ]] && return
  quietly /usr/bin/python3 -m venv build/uv &&
    quietly build/uv/bin/pip install --no-compile -r scripts/uv-requirements.txt
}

# environment FOLDER REQUIREMENTS
environment() {
  # A mirror can be silent for minutes over a large wheel, and uv would give up in 30 seconds.
  local -x UV_HTTP_TIMEOUT=${UV_HTTP_TIMEOUT:-300}
  install_uv && quietly /usr/bin/python3 -m venv --without-pip "$1" &&
    quietly build/uv/bin/uv pip install --system-certs --python "$1/bin/python" -r "$2"
}

BUILD_PACKAGES=(gcc g++ libc6-dev meson ninja-build pkg-config libglib2.0-dev libhdf5-dev
  libjansson-dev liblzf-dev libmpfr-dev libopenblas-dev libopenmpi-dev librandom123-dev
  libxxhash-dev libyaml-dev openmpi-bin)

# build FOLDER [MESON OPTION...]: builds $TARGETS, or everything.
build() {
  local folder=$1 again=() targets
  read -ra targets <<<"${TARGETS:-}"
  shift
  need "${BUILD_PACKAGES[@]}"
  echo "building in $folder/" >&2
  [[ ! -f $folder/build.ninja ]] || again=(--reconfigure)
  quietly meson setup "${again[@]}" "$folder" "$@" && quietly ninja -C "$folder" "${targets[@]}"
}
