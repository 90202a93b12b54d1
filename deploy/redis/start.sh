#!/bin/sh
# start.sh cache | locks | sentinel | cluster: runs Redis with the generated password.
#
# A whole Sentinel group or Cluster runs in one container, on ports from 7001. That is sufficient to
# demonstrate a failover; in production, run each server on its own host.
set -eu
config_directory=$(cd "$(dirname "$0")" && pwd)
password=$(cat "${SECRETS:-/secrets}/redis_password")
base_port=${BASE_PORT:-7000}
export REDISCLI_AUTH="$password"

# print_config cache|locks [DIRECTIVE...]: prints a configuration.
print_config() {
  cat "$config_directory/$1.conf"
  shift
  printf '%s\n' "requirepass $password" "masterauth $password" "$@"
}

# start_node NUMBER [OPTION...]: starts a server in the background, configured from standard input.
start_node() {
  port=$((base_port + $1))
  shift
  mkdir "$port"
  { cat; printf '%s\n' "port $port" "bind ${BIND:-0.0.0.0}" "dir ./$port"; } >"$port/redis.conf"
  redis-server "$PWD/$port/redis.conf" "$@" &
  server_pids="$server_pids $!"
  until redis-cli -p "$port" ping 2>/dev/null | grep -q PONG; do
    kill -0 $!
    sleep 0.1
  done
}

# The container's IP address can change between starts, so a group always starts with empty state.
init_group() {
  address=${BIND:-$(hostname -i | cut -d ' ' -f 1)}
  cd "$(mktemp -d)"
  server_pids=
  trap 'kill $server_pids 2>/dev/null; wait' EXIT
  trap exit INT TERM
}

case ${1:-} in
  cache | locks)
    print_config "$1" "port ${PORT:-6379}" "bind ${BIND:-0.0.0.0}" >redis.conf
    exec redis-server redis.conf
    ;;
  sentinel)
    init_group
    print_config cache >primary.conf
    print_config cache "replicaof $address $((base_port + 1))" >replica.conf
    printf '%s\n' "protected-mode no" \
      "sentinel monitor flashmart $address $((base_port + 1)) 2" \
      "sentinel auth-pass flashmart $password" \
      "sentinel down-after-milliseconds flashmart 2000" \
      "sentinel failover-timeout flashmart 10000" >sentinel.conf
    start_node 1 <primary.conf
    start_node 2 <replica.conf
    for number in 3 4 5; do start_node $number --sentinel <sentinel.conf; done
    ;;
  cluster)
    init_group
    # Without full coverage, healthy shards keep serving while another shard fails over.
    print_config cache "cluster-enabled yes" "cluster-node-timeout 2000" "cluster-require-full-coverage no" >node.conf
    set --
    for number in 1 2 3 4 5 6; do
      start_node $number <node.conf
      set -- "$@" "$address:$((base_port + number))"
    done
    redis-cli --cluster create "$@" --cluster-replicas 1 --cluster-yes
    ;;
  *) echo "Usage: start.sh cache | locks | sentinel | cluster" >&2; exit 2 ;;
esac
wait
