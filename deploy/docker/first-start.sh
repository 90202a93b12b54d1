#!/bin/sh
# Runs the migrations. On the first start, also creates the admin and seeds the products and a sale.
set -eu
cd "${SECRETS:-/secrets}"

flashmart migrate
if [ ! -e admin-created ]; then
  FLASHMART_ADMIN_PASSWORD=$(cat admin_password) flashmart create-admin --username admin
  touch admin-created
fi
if [ ! -e seeded ]; then
  flashmart seed --products 1000
  touch seeded
fi
echo "The admin is 'admin'. For its password: docker compose exec shop-a cat /secrets/admin_password"
