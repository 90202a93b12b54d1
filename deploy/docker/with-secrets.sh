#!/bin/sh
# Runs a command with the connection URLs and the token secret, built from the generated passwords.
set -eu
read_secret() { cat "${SECRETS:-/secrets}/$1"; }

redis_userinfo=":$(read_secret redis_password)@"
case ${REDIS_TOPOLOGY:-single} in
  single) REDIS_URL="redis://${redis_userinfo}redis:6379" ;;
  sentinel) REDIS_URL="redis+sentinel://${redis_userinfo}sentinel:7003,sentinel:7004,sentinel:7005/flashmart" ;;
  cluster) REDIS_URL="redis+cluster://${redis_userinfo}cluster:7001,cluster:7002,cluster:7003" ;;
  *) echo "REDIS_TOPOLOGY must be single, sentinel or cluster, got '$REDIS_TOPOLOGY'" >&2; exit 2 ;;
esac
FLASHMART_LOCK_REDIS_URL="redis://${redis_userinfo}redis-locks:6379"
DATABASE_URL="mysql://flashmart:$(read_secret mysql_password)@mysql:3306/flashmart"
FLASHMART_TOKEN_SECRET=$(read_secret token_secret)

export REDIS_URL FLASHMART_LOCK_REDIS_URL DATABASE_URL FLASHMART_TOKEN_SECRET
exec "$@"
