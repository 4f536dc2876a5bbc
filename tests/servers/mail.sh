#!/usr/bin/env bash
# Mailpit (SMTP, with an HTTP API) and Dovecot (IMAP), with and without TLS. They are separate: what is
# sent does not reach IMAP. Dovecot has a mailbox for any user name, and Mailpit refuses `gone@...`.
source "$(dirname "$0")/lib.sh"

DOVECOT=/usr/sbin/dovecot

cmd_install() {
  conda_install mailpit=1.30
  [[ -x $DOVECOT ]] || die "Dovecot is needed. Install dovecot-imapd, then run this again."
}

make_certificate() {
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  "${new[@]}" -subj '/CN=Test CA' -keyout "$DIR/ca.key" -out "$DIR/ca.pem"
  "${new[@]}" -subj /CN=localhost -keyout "$DIR/key.pem" -out "$DIR/cert.pem" -CA "$DIR/ca.pem" \
    -CAkey "$DIR/ca.key" -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
} 2>>"$DIR/openssl.log"

# start_mailpit NAME PASSWORD SMTP_PORT WEB_PORT OPTION...
start_mailpit() {
  spawn "$1" env -i MP_SMTP_AUTH="sender@example.test:$2" "$PREFIX/bin/mailpit" --smtp "127.0.0.1:$3" \
    --listen "127.0.0.1:$4" --database "$DIR/$1.db" --max 0 --smtp-disable-rdns --disable-version-check \
    --smtp-tls-cert "$DIR/cert.pem" --smtp-tls-key "$DIR/key.pem" \
    --smtp-allowed-recipients '^([^g]|g[^o])' "${@:5}"
  wait_for http "http://127.0.0.1:$4/readyz"
}

# start_dovecot PASSWORD IMAP_PORT IMAPS_PORT
start_dovecot() {
  cat >"$DIR/dovecot.conf" <<CONF
base_dir = $DIR/run
state_dir = $DIR/state
log_path = $DIR/dovecot.log
protocols = imap
listen = 127.0.0.1
ssl_cert = <$DIR/cert.pem
ssl_key = <$DIR/key.pem
default_internal_user = nobody
default_internal_group = nogroup
default_login_user = nobody
mail_location = maildir:~/Maildir
passdb {
  driver = static
  args = password=$1
}
userdb {
  driver = static
  args = uid=nobody gid=nogroup home=$DIR/mail/%u
}
service anvil {
  chroot =
}
service imap-login {
  chroot =
  inet_listener imap {
    port = $2
  }
  inet_listener imaps {
    port = $3
  }
}
CONF
  # Dovecot refuses to run as root. As `nobody` of a user namespace, it still owns DIR.
  spawn dovecot unshare --map-user=nobody --map-group=nogroup "$DOVECOT" -F -c "$DIR/dovecot.conf"
  wait_for http -u "probe:$1" "imap://127.0.0.1:$2/"
}

cmd_up() {
  local password smtp web smtps tls_web imap imaps
  password=$(secret)
  make_certificate
  smtp=$(free_port) web=$(free_port)
  start_mailpit mailpit "$password" "$smtp" "$web" --smtp-auth-allow-insecure
  smtps=$(free_port) tls_web=$(free_port)
  start_mailpit mailpit-tls "$password" "$smtps" "$tls_web" --smtp-require-tls
  imap=$(free_port) imaps=$(free_port)
  start_dovecot "$password" "$imap" "$imaps"
  emit MAIL_PASSWORD="$password" MAIL_CA="$DIR/ca.pem" IMAP_PORT="$imap" IMAPS_PORT="$imaps" \
    SMTP_PORT="$smtp" MAILPIT_URL="http://127.0.0.1:$web" \
    SMTPS_PORT="$smtps" MAILPIT_TLS_URL="http://127.0.0.1:$tls_web"
}

main "$@"
