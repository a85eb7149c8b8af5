# The network may still be coming up. The address may hold a password, so it is not an argument.
fetch() {
  if [[ ${sources[$1]} == /* ]]; then cp -- "${sources[$1]}" "$2" && return; fi
  until printf 'url = "%s"\n' "${sources[$1]}" | curl -q --config - --fail --silent --show-error --location --globoff \
    --connect-timeout 20 --speed-limit 1 --speed-time 60 --output "$2"; do
    ((SECONDS < 600)) || die "could not download mooring-node"
    sleep 5
  done
}
