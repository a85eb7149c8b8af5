main() {
  local arch base program
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    *) arch=none ;;
  esac
  [ -n "${checksums[$arch]:-}" ] || die "[system] This machine is $(uname -m), and this script is for: ${!checksums[*]}."

  # A hardened machine lets no program run from /tmp.
  trap 'rm -rf "${scratch:-}"' EXIT
  for base in "${TMPDIR:-/tmp}" /var/tmp /opt; do
    scratch=$(mktemp -d "$base/mooring.XXXXXX" 2>/dev/null) || continue
    program=$scratch/mooring-node
    install -m 700 /dev/null "$program"
    if [ -x "$program" ]; then break; fi
    rm -rf "$scratch"
  done
  [ -x "${program:-}" ] || die "no program may run from /tmp, /var/tmp or /opt: set TMPDIR to a folder from which one may"

  fetch "$arch" "$program.gz"
  [ "$(sha256sum <"$program.gz")" = "${checksums[$arch]}  -" ] || die "mooring-node has the wrong checksum: it was cut short or altered on its way here"
  gzip -dc "$program.gz" >"$program"
  # The settings hold the token, so they go through a pipe, and never into an argument or the environment.
  printf '%s' "$settings" | "$program" --settings-from-stdin --script="$self" "$@"
}

die() { echo "error: $*" >&2 && exit 1; }
