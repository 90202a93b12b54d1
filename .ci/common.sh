# shellcheck shell=bash
# Sourced by each step: tool installation, a temporary directory, and background processes that are
# terminated when the step exits.

set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"

# sbin first: bin/nginx is a wrapper script that fails if its path contains spaces.
export PATH="$TOOLS/ci/sbin:$TOOLS/ci/bin:$PATH" CARGO_INCREMENTAL=0 K6_NO_USAGE_REPORT=true
ROOT=$PWD
TEMP_DIRECTORY=$(mktemp -d)
# The first of 100 ports for this step's servers, below the ephemeral range.
export FIRST_PORT=$((4000 + RANDOM % 40 * 100))
BACKGROUND_PIDS=()

clean_up() {
  local exit_status=$?
  kill "${BACKGROUND_PIDS[@]}" 2>/dev/null || true
  wait
  ((exit_status == 0)) || tail -v -n 30 "$TEMP_DIRECTORY"/*.log 2>/dev/null || true
  rm -rf "$TEMP_DIRECTORY"
}
trap clean_up EXIT

# ensure_commands COMMAND...: installs each missing command from the conda-forge package of the same name.
ensure_commands() {
  local name
  for name in "$@"; do
    has_command "$name" || conda_install "$TOOLS/ci" "$name" || fail "Could not install $name."
  done
}

# Installs Redis and MySQL 8.4. `ensure_tools` alone would accept an installed MariaDB.
ensure_servers() {
  [[ $(mysqld --version 2>&1) == *"Ver 8.4."* ]] || install_from_conda mysql || fail "Could not install MySQL 8.4."
  ensure_tools mysql redis
  export FLASHMART_STACK_MYSQL=mysql
}

# start_background NAME COMMAND...: logs to $TEMP_DIRECTORY/NAME.log, which is printed if the step fails.
start_background() {
  "${@:2}" >"$TEMP_DIRECTORY/$1.log" 2>&1 &
  BACKGROUND_PIDS+=($!)
}

# wait_until COMMAND...: polls until COMMAND succeeds; fails the step after 120 s.
wait_until() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "Timed out after 120 s waiting for: $*"
    sleep 0.2
  done
}

# Puts debug builds of both binaries on PATH. --all-targets selects the same features as the tests,
# so no dependency is compiled twice.
build_binaries() {
  cargo build --quiet --locked --workspace --all-targets
  PATH="$(get_target_directory)/debug:$PATH"
}

# start_redis PORT: a Redis on loopback, without a password or persistence.
start_redis() {
  start_background redis redis-server --bind 127.0.0.1 --port "$1" --save '' --dir "$TEMP_DIRECTORY"
  wait_until grep -q 'Ready to accept connections' "$TEMP_DIRECTORY/redis.log"
}

# start_mysql PORT PASSWORD: a MySQL on loopback, with the database and the user of sql/grants.sql.
start_mysql() {
  local server=(mysqld --no-defaults --user="$(id -un)" --datadir="$TEMP_DIRECTORY/data")
  "${server[@]}" --initialize-insecure 2>"$TEMP_DIRECTORY/initialize.log"
  printf '%s;\n' "DROP USER root@localhost" "CREATE DATABASE flashmart" "CREATE USER flashmart IDENTIFIED BY '$2'" |
    cat - "$ROOT/sql/grants.sql" >"$TEMP_DIRECTORY/accounts.sql"
  start_background mysql "${server[@]}" --bind-address=127.0.0.1 --port="$1" --socket=mysql.sock --mysqlx=OFF \
    --init-file="$TEMP_DIRECTORY/accounts.sql"
  wait_until grep -q 'ready for connections' "$TEMP_DIRECTORY/mysql.log"
}

# copy_source_tree DIRECTORY: copies the tracked files, including uncommitted changes, into a new git
# repository with one commit.
copy_source_tree() {
  mkdir "$1"
  git -C "$ROOT" ls-files -z | tar -C "$ROOT" -cf - --null -T - | tar -xf - -C "$1"
  git -C "$1" init --quiet
  git -C "$1" add --all
  git -C "$1" -c user.name=CI -c user.email=ci@example.invalid commit --quiet --message Snapshot
}

# Starts the demo, which writes its URLs and credentials to $ENV_FILE.
start_demo() {
  ensure_servers
  build_binaries
  export ENV_FILE="$TEMP_DIRECTORY/demo.env"
  start_background demo flashmart-lab demo --env-file "$ENV_FILE" --data-dir "$TEMP_DIRECTORY/demo"
  wait_until test -s "$ENV_FILE"
}

# get_demo_setting NAME: prints one variable of $ENV_FILE.
get_demo_setting() { sed -n "s/^$1=//p" "$ENV_FILE"; }
