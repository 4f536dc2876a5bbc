#!/usr/bin/env bash
# PostgreSQL with one empty database, owned by a role that may make more but is no superuser.
source "$(dirname "$0")/lib.sh"

cmd_install() { apt_install postgresql; }

cmd_up() {
  local bin data port password as_owner=(env -i)
  bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
  port=$(free_port) password=$(secret)
  # PostgreSQL refuses to run as root, and another user may be unable to reach DIR.
  data=$(mktemp -d -t stowbox-postgres.XXXXXX)
  ln -sfn "$data" "$DIR/data"
  if ((EUID == 0)); then
    chown postgres: "$data"
    as_owner=(setpriv --reuid postgres --regid postgres --clear-groups env -i)
  fi
  cd "$data" || exit
  "${as_owner[@]}" "$bin/initdb" -D . -U postgres --no-sync -E UTF8 --locale C.UTF-8 \
    --auth-local trust --auth-host scram-sha-256 >>"$DIR/postgres.log"
  # The pods of a test cluster reach its loopback.
  echo 'host all all samenet scram-sha-256' >>pg_hba.conf
  STOP_SIGNAL=INT spawn postgres "${as_owner[@]}" "$bin/postgres" -D . -h 127.0.0.1 -p "$port" -k "$data" \
    -c fsync=off -c max_connections=500
  wait_for "$bin/pg_isready" -h "$data" -p "$port" -U postgres
  "$bin/psql" -Xq -v ON_ERROR_STOP=1 -h "$data" -p "$port" -U postgres \
    -c "CREATE ROLE stowbox LOGIN CREATEDB PASSWORD '$password'" -c 'CREATE DATABASE stowbox OWNER stowbox'
  emit POSTGRES_URL="postgres://stowbox:$password@127.0.0.1:$port/stowbox"
}

cmd_down() {
  stop_recorded
  [[ ! -L $DIR/data ]] || rm -rf "$(readlink "$DIR/data")" "$DIR/data"
}

main "$@"
