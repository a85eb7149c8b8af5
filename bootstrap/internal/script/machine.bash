STATE=/var/lib/mooring-bootstrap
# This file lists what the script created, so that reset removes that and nothing else.
INSTALL_RECORD=$STATE/ledger
# /run is in memory, so the kubelet's copy of the token never reaches a disk.
TOKEN_DIR=/run/mooring-bootstrap
KUBELET_CONF=/etc/kubernetes/kubelet.conf
CLIENT_CERT=/var/lib/kubelet/pki/kubelet-client-current.pem
CA_FILE=/etc/kubernetes/pki/ca.crt
CONTAINERD_CONF=/etc/containerd/config.toml
UNITS=/etc/systemd/system

say() { printf '%s\n' "$*" >&2; }
step() { STEP=$1 && say "==> $1"; }
die() { say "error: $*" && exit 1; }
have() { command -v "$1" >/dev/null; }
saved() { cat "$STATE/$1" 2>/dev/null || true; }
skipped() { [[ ,$SKIP, == *",$1,"* ]]; }

# Callers record a path before they create it, so that reset still finds it after an interruption.
recorded() { grep -qxF -- "$1 $2" "$INSTALL_RECORD" 2>/dev/null; }
record() { recorded "$@" || printf '%s %s\n' "$@" >>"$INSTALL_RECORD"; }

make_dir() {
  [ ! -d "$1" ] || return 0
  make_dir "$(dirname "$1")"
  record dir "$1"
  mkdir "$1"
}

# Records folders that the kubelet or containerd will fill, so that reset deletes them. A path that already exists is left out.
record_trees() {
  local path
  for path; do [ -e "$path" ] || record tree "$path"; done
}

# put PATH MODE [UNIT]: writes standard input to PATH atomically. If the content changes, UNIT is marked for a restart.
put() {
  local path=$1 new=$1.mooring-new
  make_dir "$(dirname "$path")"
  if ! recorded file "$path"; then
    if [ -e "$path" ]; then cp -a --parents "$path" "$STATE/replaced"; fi
    record file "$path"
  fi
  (umask 077 && cat >"$new")
  chmod "$2" "$new"
  if [ -f "$path" ] && [ "$(sha256sum <"$new")" = "$(sha256sum <"$path")" ]; then
    rm "$new"
  else
    if [ -n "${3:-}" ]; then touch "$STATE/restart-$3"; fi
    sync "$new"
    mv "$new" "$path"
  fi
}

start_unit() {
  # Reload only if something changed, because a daemon-reload can take the GPUs away from running containers.
  if [ -e "$STATE/restart-$1" ]; then systemctl daemon-reload; fi
  if ! systemctl is-enabled --quiet "$1"; then
    record enabled "$1"
    systemctl enable --quiet "$1"
  fi
  if [ -e "$STATE/restart-$1" ]; then systemctl restart "$1"; else systemctl start "$1"; fi
  rm -f "$STATE/restart-$1"
}

has_unit() { systemctl cat "$1" >/dev/null 2>&1; }

# request CREDENTIAL ADDRESS PATH [CURL_ARG]...: sets CODE, and REPLY to the headers and body or to curl's error.
# The token is passed through a pipe, so that it does not show in the process list.
request() {
  local options=(--silent --show-error --include --noproxy '*' --max-time 10 --connect-timeout 3) config=''
  options+=(--cacert "$SCRATCH/ca.crt" --capath "$SCRATCH") # the cluster's CA, and none of the system's
  case $1 in
    token) config="header = \"Authorization: Bearer $TOKEN\"" ;;
    node) options+=(--cert "$CLIENT_CERT") ;;
  esac
  case $2 in
    api) options+=(--connect-to "::$API_ADDRESS" "$API_NAMED_URL$3") ;;
    service) options+=(--connect-to "::$SERVICE_ADDRESS" "https://kubernetes.default.svc$3") ;;
  esac
  CURL_STATUS=0 CODE=''
  REPLY=$(printf '%s\n' "$config" | curl -q --config - "${options[@]}" "${@:4}" 2>&1) || CURL_STATUS=$?
  if [[ $REPLY =~ ^HTTP/[0-9.]+\ ([0-9]+) ]]; then CODE=${BASH_REMATCH[1]}; fi
  [ "$CURL_STATUS" = 0 ]
}

get_node() { request "$1" api "/api/v1/nodes/$NODE_NAME?pretty=true" && [ "$CODE" = 200 ]; }

# Prints the first string under this key in REPLY, which has one key on a line.
field() { sed -n "s|^ *\"$1\": \"\\(.*\\)\",\\?\$|\\1|p" <<<"$REPLY" | sed -n 1p; }
node_is_ready() { grep -q '^ *"reason": "KubeletReady"' <<<"$REPLY"; }

# Prints this machine's addresses, narrowed by any further arguments for ip.
addresses() { ip -o address show scope global "$@" 2>/dev/null | awk '{ sub("/.*", "", $4); print $4 }' || true; }

# in_ranges ADDRESSES RANGE...: whether one of the comma-separated local addresses is in one of the ranges.
in_ranges() {
  local range address
  for range in "${@:2}"; do
    for address in $(addresses to "$range"); do
      if [[ ,$1, == *",$address,"* ]]; then return 0; fi
    done
  done
  return 1
}

# Sets NODE_IP to an address in the Site's ranges, or else to the source address of the route to the API server.
choose_address() {
  local address candidates outgoing
  if [ -n "$NODE_INTERFACE" ]; then
    candidates=$(addresses dev "$NODE_INTERFACE")
  else
    outgoing=$(ip route get "${API_IP:-$SERVICE_IP}" 2>/dev/null | sed -n 's/.* src \([^ ]*\).*/\1/p') || true
    candidates="$outgoing $(addresses)"
  fi
  for address in $candidates; do
    NODE_IP=${NODE_IP:-$address}
    if in_ranges "$address" "${SITE_RANGES[@]}"; then NODE_IP=$address && return; fi
  done
}

# Reads containerd's effective config: sets SOCKET, CGROUP_DRIVER, CNI_DIR, HOSTS_DIR and RUNTIME_CONFIG.
read_runtime() {
  local file=() runtime
  if [[ $(systemctl show -p ExecStart containerd 2>/dev/null) =~ \ (-c|--config)[=\ ]([^\ ]+) ]]; then
    file=(--config "${BASH_REMATCH[2]}")
  fi
  RUNTIME_CONFIG=$(containerd "${file[@]}" config dump 2>/dev/null | tr -d "\"'") || return 1
  runtime=$(runtime_setting '.containerd]$' default_runtime_name)
  CGROUP_DRIVER=cgroupfs
  if [ "$(runtime_setting ".runtimes.$runtime.options]\$" SystemdCgroup)" = true ]; then CGROUP_DRIVER=systemd; fi
  SOCKET=$(runtime_setting '^.grpc]$' address)
  SOCKET=${SOCKET:-/run/containerd/containerd.sock}
  CNI_DIR=$(runtime_setting '.cni]$' 'bin_dirs?')
  CNI_DIR=${CNI_DIR:-/opt/cni/bin}
  HOSTS_DIR=$(runtime_setting '.registry]$' config_path)
  HOSTS_DIR=${HOSTS_DIR%%:*}
}

# runtime_setting SECTION KEY: both are patterns. Of a list, it prints the first item.
runtime_setting() {
  awk -v section="$1" -v key="^$2\$" '/^ *\[/ { inside = $1 ~ section }
    inside && $1 ~ key { gsub(/[][,]/, "", $3); if ($3 != "" && !found++) print $3 }' <<<"$RUNTIME_CONFIG"
}

# Finds the architecture, the node's name and address, whether it has joined, and the token. It changes nothing.
inspect_machine() {
  case $(uname -m) in
    x86_64) ARCH=amd64 ;;
    aarch64 | arm64) ARCH=arm64 ;;
    *) ARCH='' ;;
  esac
  NODE_NAME=${NODE_NAME:-$(saved node-name)}
  NODE_NAME=${NODE_NAME:-$(uname -n | tr '[:upper:]' '[:lower:]')}
  API_IP=$(getent ahosts "$API_HOST" 2>/dev/null | awk 'NR == 1 { print $1 }') || true
  [ -n "$NODE_IP" ] || choose_address

  # A node counts as joined while the cluster accepts its certificate.
  JOINED=false
  if recorded file "$CA_FILE" && [ -r "$CLIENT_CERT" ] && request node api /api && [ "$CODE" = 200 ]; then JOINED=true; fi
  if $JOINED; then return; fi
  if [ -n "$TOKEN_FILE" ]; then
    TOKEN=$(cat -- "$TOKEN_FILE") || TOKEN=''
  elif [ -n "$TOKEN_COMMAND" ]; then
    TOKEN=$(bash -c "$TOKEN_COMMAND") || TOKEN=''
  fi
  TOKEN=${TOKEN#$'\xef\xbb\xbf'}
  TOKEN=${TOKEN//[[:space:]]/}
}
