# shellcheck shell=bash
# Sourced by the other scripts: changes to the repository root and defines `ensure_tools`.
#
# Installed tools are reused, so a second run works offline. Missing tools are installed from
# conda-forge into .tools/ (no root required), with the system package manager as the fallback.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
TOOLS="$PWD/.tools"
export PATH="$TOOLS/bin:$PATH:/usr/sbin:$HOME/.cargo/bin"

# Load tests exceed the default limit of 1,024 file descriptors.
ulimit -n 65536 2>/dev/null || ulimit -n "$(ulimit -Hn)" 2>/dev/null || true

log() { printf '%s\n' "$*" >&2; }
fail() { log "$@"; exit 1; }
has_command() { command -v "$1" >/dev/null; }

case $(uname -s) in
  MINGW* | MSYS* | CYGWIN*) fail "On Windows, run this in WSL, or use 'docker compose up'. See docs/installation.md." ;;
esac
has_command cargo || fail "Rust is not installed. Get it from https://rustup.rs and run this again."

# Succeeds if the tests and the demo will run on MySQL, not MariaDB.
uses_mysql() { [[ ${FLASHMART_STACK_MYSQL:-} != mariadb && $(mysqld --version 2>&1) =~ Ver\ (8|9)\. ]]; }

# is_usable TOOL: succeeds if the tool is installed in a supported version.
is_usable() {
  case $1 in
    mysql) uses_mysql || { has_command mariadbd && has_command mariadb-install-db; } ;;
    mysql-client)
      if uses_mysql; then
        has_command mysql && [[ $(mysqldump --version 2>&1) =~ Ver\ (8|9)\. ]]
      else
        has_command mariadb && has_command mariadb-dump
      fi
      ;;
    libfaketime) [[ -n $(find "$TOOLS/lib" /usr/lib{,64} /usr/local/lib -maxdepth 3 -name libfaketimeMT.so.1 2>/dev/null) ]] ;;
    redis) [[ $(redis-server --version 2>&1) =~ v=([0-9]+) ]] && ((BASH_REMATCH[1] >= 7)) ;;
    k6) [[ $(k6 version 2>&1) =~ k6\ v([0-9]+) ]] && ((BASH_REMATCH[1] >= 1)) ;;
  esac
}

run_as_root() {
  if ((EUID == 0)); then
    "$@"
  elif has_command sudo; then
    log "Running: sudo $*"
    sudo "$@"
  else
    return 1
  fi
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1 conda
  shift
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  [[ -n $conda ]] || return 1
  # This file marks the prefix as an environment. `create` rejects a non-empty directory.
  mkdir -p "$prefix/conda-meta" && touch "$prefix/conda-meta/history"
  log "Installing $* from conda-forge into $prefix"
  "$conda" install --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

apt_install() {
  run_as_root apt-get update -qq >&2 &&
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >&2
}

link_tool() { mkdir -p "$TOOLS/bin" && ln -sf "$2" "$TOOLS/bin/$1"; }

install_from_conda() {
  case $1 in
    mysql) conda_install "$TOOLS" mysql-server=8.4 mysql-client=8.4 ;;
    mysql-client) uses_mysql && conda_install "$TOOLS" mysql-client=8.4 ;;
    libfaketime) conda_install "$TOOLS" libfaketime ;;
    redis) conda_install "$TOOLS" 'redis-server>=7' ;;
    k6) conda_install "$TOOLS" 'k6>=1' ;;
  esac
}

# These packages contain only the binaries and start no service.
install_from_system() {
  local manager
  manager=$(type -P brew apt-get dnf | head -n 1) || true
  case ${manager##*/}:$1 in
    apt-get:mysql) apt_install mariadb-server-core mariadb-client-core ;;
    apt-get:mysql-client) ! uses_mysql && apt_install mariadb-client ;;
    apt-get:libfaketime) apt_install libfaketime ;;
    # Debian's redis-server package is a symlink to this binary, plus a service.
    apt-get:redis) apt_install redis-tools && link_tool redis-server /usr/bin/redis-check-rdb ;;
    apt-get:chromium) apt_install chromium ;;
    dnf:mysql) run_as_root dnf install --assumeyes mariadb-server ;;
    dnf:libfaketime) run_as_root dnf install --assumeyes libfaketime ;;
    dnf:redis) run_as_root dnf install --assumeyes /usr/bin/redis-server ;;
    brew:mysql | brew:mysql-client)
      local name
      brew install mysql@8.4 &&
        for name in mysqld mysql mysqldump; do link_tool "$name" "$(brew --prefix mysql@8.4)/bin/$name"; done
      ;;
    brew:*) brew install "$1" ;;
    *) return 1 ;;
  esac
}

print_install_hint() {
  case $1 in
    mysql) log "MySQL is missing. Install MySQL 8.4, or MariaDB 10.11 or later (Debian, Ubuntu: apt-get install mariadb-server-core)." ;;
    mysql-client) log "The restore tests require mysql and mysqldump, or with MariaDB mariadb and mariadb-dump (Debian, Ubuntu: apt-get install mariadb-client)." ;;
    libfaketime) log "The clock tests require libfaketime (Debian, Ubuntu: apt-get install libfaketime)." ;;
    redis) log "Redis is missing. Install Redis 7 or later (Debian 12, Ubuntu 24.04: apt-get install redis-server)." ;;
    k6) log "k6 is missing. Only the load tests need it: https://grafana.com/docs/k6/latest/set-up/install-k6/" ;;
  esac
}

# ensure_tools TOOL...: installs the missing tools. On failure, prints instructions and returns 1.
ensure_tools() {
  local tool status=0
  for tool in "$@"; do
    is_usable "$tool" && continue
    install_from_conda "$tool" || install_from_system "$tool" || true
    hash -r
    is_usable "$tool" && continue
    print_install_hint "$tool"
    status=1
  done
  ((status == 0)) || log "With micromamba, mamba or conda on PATH and a network, this script installs them into .tools/ without root."
  return $status
}

# Prints cargo's target directory.
get_target_directory() {
  cargo metadata --format-version 1 --no-deps | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}
