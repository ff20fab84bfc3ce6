# shellcheck shell=bash
# Sourced by the other scripts, from the repository's root. Each need_* function installs only what
# is missing, on Debian 12 or Ubuntu 24.04 and later.

readonly RUST_VERSION=1.95.0
readonly TARGET=${CARGO_TARGET_DIR:-$PWD/target}
TOOLS=$TARGET/tools

# Debian leaves sbin, where runc and ip are, off an ordinary user's path.
export PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin:$TOOLS"

# As in .cargo/config.toml, which `cargo install` does not read. Both builds then share their libraries.
export AWS_LC_SYS_NO_JITTER_ENTROPY=1

# What a command that runs as root keeps of the environment, besides PATH.
KEPT_VARIABLES=http_proxy,https_proxy,no_proxy,HTTP_PROXY,HTTPS_PROXY,NO_PROXY
KEPT_VARIABLES+=,IRONKEEL_LAB_CACHE,IRONKEEL_TEST_ALL,IRONKEEL_TEST_FIREFOX,IRONKEEL_TEST_INSTALLS,NODE_PATH,RUST_BACKTRACE,CARGO_MANIFEST_DIR

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Sets ROOT_PREFIX to the words that make a command run as root. sudo alone would reset PATH.
root_prefix() {
  ROOT_PREFIX=(env "PATH=$PATH")
  if ((EUID != 0)); then
    has sudo || fail "this needs root: install sudo, or run it as root"
    ROOT_PREFIX=(sudo "--preserve-env=$KEPT_VARIABLES" "${ROOT_PREFIX[@]}")
  fi
}

as_root() {
  root_prefix
  "${ROOT_PREFIX[@]}" "$@"
}

apt_update() {
  if [[ -z ${apt_is_fresh:-} ]]; then
    # One broken source of the machine's own need not stop the others from serving.
    as_root apt-get -qq update || say "apt-get update failed; trying the lists that are there"
    apt_is_fresh=1
  fi
}

# Takes PACKAGE, or PACKAGE:PROGRAM where any copy of the program will do, such as Docker's runc.
need_packages() {
  local wanted missing=()
  for wanted in "$@"; do
    if [[ $wanted == *:* ]]; then
      has "${wanted#*:}" || missing+=("${wanted%:*}")
    elif [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$wanted" 2>/dev/null) != installed* ]]; then
      missing+=("$wanted")
    fi
  done
  ((${#missing[@]})) || return 0
  has apt-get || fail "without apt-get, install these yourself: ${missing[*]}"
  say "Installing ${missing[*]}"
  apt_update
  # Daemons and binfmt handlers come only as recommendations of these packages. needrestart would
  # restart the machine's own services. A fresh machine's automatic upgrade may hold dpkg's lock.
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends --no-remove "${missing[@]}"
}

# Whether cargo is new enough, and has the subcommands given.
cargo_suits() {
  local version subcommand
  version=$(cargo --version 2>/dev/null | cut -d' ' -f2) || return 1
  printf '%s\n' "$RUST_VERSION" "$version" | sort -CV || return 1
  for subcommand in "$@"; do
    cargo "$subcommand" --version &>/dev/null || return 1
  done
}

# Takes the cargo subcommands that are needed. The user's default toolchain and profile stay as they are.
need_rust() {
  need_packages gcc:cc libc6-dev ca-certificates
  cargo_suits "$@" && return
  PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
  cargo_suits "$@" && return
  if ! has rustup; then
    need_packages curl:curl
    say "Installing rustup"
    curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs |
      RUSTUP_INIT_SKIP_PATH_CHECK=yes sh -s -- -y --no-modify-path --default-toolchain none
  fi
  export RUSTUP_TOOLCHAIN=$RUST_VERSION
  cargo_suits "$@" && return
  say "Installing Rust $RUST_VERSION"
  rustup toolchain install "$RUST_VERSION" --profile minimal --component clippy,rustfmt --no-self-update
  cargo_suits "$@" || fail "$(command -v cargo) is not Rust $RUST_VERSION: put rustup's cargo first on PATH"
}

need_lab() {
  need_packages runc:runc mmdebstrap:mmdebstrap debian-archive-keyring iproute2:ip openssh-client:ssh
}

need_micromamba() {
  has micromamba && return
  local platform=linux-64
  [[ $(uname -m) == aarch64 ]] && platform=linux-aarch64
  need_packages curl:curl bzip2:bzip2
  say "Fetching micromamba into $TOOLS"
  mkdir -p "$TOOLS"
  curl -fsSL "https://micro.mamba.pm/api/micromamba/$platform/latest" |
    tar -xjO bin/micromamba >"$TOOLS/micromamba.part"
  chmod +x "$TOOLS/micromamba.part"
  mv "$TOOLS/micromamba.part" "$TOOLS/micromamba"
}

# The emulator of the other architecture. Its package is only unpacked, since installing it would
# register binfmt handlers for the whole machine.
need_qemu() {
  local name=qemu-aarch64 scratch=$TOOLS/unpacked package program
  [[ $(uname -m) == aarch64 ]] && name=qemu-x86_64
  has "$name-static" && return
  say "Unpacking $name-static into $TOOLS"
  apt_update
  # Since Debian 13 and Ubuntu 25.04 the static programs are in qemu-user, and the first is a stub.
  for package in qemu-user-static qemu-user; do
    rm -rf "$scratch"
    mkdir -p "$scratch"
    (cd "$scratch" && apt-get -qq -o APT::Sandbox::User=root download "$package") || continue
    dpkg-deb -x "$scratch"/*.deb "$scratch"
    for program in "$scratch/usr/bin/$name"{-static,}; do
      if [[ -f $program && ! -L $program ]]; then
        mv "$program" "$TOOLS/$name-static"
        rm -rf "$scratch"
        return
      fi
    done
  done
  fail "neither qemu-user-static nor qemu-user gave $name"
}

# Takes PACKAGE:PROGRAM, of conda-forge.
need_conda() {
  local wanted package
  for wanted in "$@"; do
    has "${wanted#*:}" && continue
    need_micromamba
    package=${wanted%:*}
    say "Installing $package into $TOOLS"
    micromamba create --quiet --yes --prefix "$TOOLS/conda/$package" --channel conda-forge "$package"
    ln -sf "conda/$package/bin/${wanted#*:}" "$TOOLS/"
  done
}

# A Redfish emulator, in a Python environment of its own.
need_sushy() {
  has sushy-emulator && return
  need_packages python3-venv
  say "Installing sushy-tools into $TOOLS"
  /usr/bin/python3 -m venv --clear "$TOOLS/sushy"
  "$TOOLS/sushy/bin/pip" install --quiet 'sushy-tools>=2,<3'
  ln -sf sushy/bin/sushy-emulator "$TOOLS/"
}

# Takes PACKAGE:PROGRAM. Installing a server's package would start it on this machine.
need_unpacked() {
  local wanted scratch=$TOOLS/unpacked
  for wanted in "$@"; do
    has "${wanted#*:}" && continue
    say "Unpacking ${wanted%:*} into $TOOLS"
    apt_update
    rm -rf "$scratch"
    mkdir -p "$scratch"
    (cd "$scratch" && apt-get -qq -o APT::Sandbox::User=root download "${wanted%:*}")
    dpkg-deb -x "$scratch"/*.deb "$scratch"
    mv "$scratch/usr/bin/${wanted#*:}" "$TOOLS/"
    rm -rf "$scratch"
  done
}

# An OpenID provider. `oidc-node` is a Node.js that can import it.
need_oidc_provider() {
  has oidc-node && return
  need_micromamba
  say "Installing Node.js and oidc-provider into $TOOLS"
  micromamba create --quiet --yes --prefix "$TOOLS/oidc" --channel conda-forge nodejs=22
  PATH=$TOOLS/oidc/bin:$PATH npm install --silent --ignore-scripts --prefix "$TOOLS/oidc" oidc-provider@9
  cat >"$TOOLS/oidc-node" <<'END'
#!/bin/sh
cd "${0%/*}/oidc" && exec bin/node "$@"
END
  chmod +x "$TOOLS/oidc-node"
}

# A browser, and what checks the web page. The product itself needs none of this.
need_web_tools() {
  need_packages chromium:chromium chromium-driver:chromedriver
  export NODE_PATH=$TOOLS/web/node_modules
  PATH=$PATH:$TOOLS/web/bin:$NODE_PATH/.bin
  [[ -f $NODE_PATH/axe-core/axe.min.js ]] && return
  say "Installing Node.js and the web page's checkers into $TOOLS"
  need_micromamba
  micromamba create --quiet --yes --prefix "$TOOLS/web" --channel conda-forge nodejs=22
  PATH=$TOOLS/web/bin:$PATH npm install --silent --ignore-scripts --prefix "$TOOLS/web" \
    axe-core@4.10 eslint@9 @eslint/js@9 prettier@3.6 typescript@5.9
}
