parse_arguments() {
  local id
  ACTION=join CHECK_ONLY=false KEEP_TOKEN=false WAIT=services TIMEOUT=600
  while [ $# -gt 0 ]; do
    if [[ $1 == --*=* ]]; then set -- "${1%%=*}" "${1#*=}" "${@:2}"; fi
    case $1 in
      join) ;;
      reset) ACTION=reset_machine ;;
      downloads) ACTION=list_downloads ;;
      --check) CHECK_ONLY=true ;;
      --keep-token) KEEP_TOKEN=true ;;
      --skip | --wait | --timeout)
        [ $# -gt 1 ] || die "$1 needs a value; see --help"
        case $1 in
          --skip) SKIP+=,$2 ;;
          --wait) WAIT=$2 ;;
          --timeout) TIMEOUT=$2 ;;
        esac
        shift
        ;;
      -h | --help) usage && exit ;;
      *) die "unknown argument $1; see --help" ;;
    esac
    shift
  done
  [[ $WAIT =~ ^(registered|services)$ ]] || die "--wait takes registered or services"
  [[ $TIMEOUT =~ ^[1-9][0-9]*$ ]] || die "--timeout takes a number of seconds"
  if $CHECK_ONLY && [ "$ACTION" != join ]; then die "--check goes only with join"; fi
  for id in ${SKIP//,/ }; do
    [[ " ${CHECKS[*]} " == *" $id "* ]] || die "there is no check $id; the checks are: ${CHECKS[*]}"
  done
}

finish() {
  local status=$?
  rm -rf "$SCRATCH"
  if $CHANGING; then
    rm -rf "$STATE/downloads"
    [ "$status" = 0 ] || say "Stopped at: $STEP. Running the script again carries on from there."
  fi
}

begin_changes() {
  [ "$EUID" = 0 ] || die "run this script as root"
  exec 9>/run/mooring-bootstrap.lock
  flock --nonblock 9 || die "another run of this script is in progress"
  CHANGING=true
}

main() {
  parse_arguments "$@"
  STEP=starting CHANGING=false EMBEDDED_TOKEN=$TOKEN SCRATCH=$(mktemp -d)
  trap finish EXIT
  trap 'exit 130' INT TERM HUP
  printf '%s\n' "$CA" >"$SCRATCH/ca.crt"
  if [ "$ACTION" != join ]; then
    "$ACTION"
    return
  fi
  inspect_machine
  preflight
  if $CHECK_ONLY; then say "No problems found." && return; fi
  name_is_valid || die "the host name is not a valid name for a Node"
  begin_changes
  if [ -n "$EMBEDDED_TOKEN" ] && [ -f "$SELF" ]; then chmod go-rwx "$SELF" 2>/dev/null || true; fi
  rm -rf "$STATE/downloads"
  (umask 077 && mkdir -p "$STATE"/{downloads,replaced})
  download_missing
  prepare_kernel
  install_runtime
  install_kubelet
  join_cluster
}

# Nothing runs before the last line, so a truncated script does nothing.
SELF=${BASH_SOURCE[0]:-$(readlink /proc/$$/fd/0 || true)}
{ main "$@" </dev/null; }
