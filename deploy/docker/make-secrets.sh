#!/bin/sh
# Generates the passwords on the first start, so that the repository contains none.
set -eu
cd "${SECRETS:-/secrets}"

for name in mysql_root_password mysql_password redis_password token_secret admin_password; do
  [ -s "$name" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$name"
done
printf 'BASE_URL=http://nginx:8080\nADMIN_USERNAME=admin\nADMIN_PASSWORD=%s\n' "$(cat admin_password)" >k6.env
# The images run as different users. Only containers that mount the volume can read it.
chmod a+r ./*
