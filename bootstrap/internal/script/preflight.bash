CHECKS=(root system tools kernel cgroups swap api-address api-certificate clock token node-address service-route
  ports http-proxy other-cluster node-name runtime downgrade)
FINDINGS=0

# finding PROBLEM REMEDY: reports a failure of the current check. To save space, cloud-init user data may lack each REMEDY that is on a line of its own.
finding() {
  FINDINGS=$((FINDINGS + 1))
  say "[$CHECK] $1"
  say "    Remedy: ${2:-see $CHECK at https://github.com/mooring-dev/mooring/blob/main/docs/bootstrap.md#preflight}"
  say "    To go on regardless: --skip $CHECK"
}

preflight() {
  step "Checking this machine"
  request none api /version || true
  API_STATUS=$CURL_STATUS API_REPLY=$REPLY
  for CHECK in "${CHECKS[@]}"; do
    # A check's exit status is ignored, so that the remaining checks still run. It reports problems by calling finding.
    skipped "$CHECK" || "check_${CHECK//-/_}" || true
  done
  [ "$FINDINGS" = 0 ] || die "preflight found $FINDINGS problem(s), and nothing was changed"
}

check_root() { [ "$EUID" = 0 ] || finding "This script is not running as root." "Run it with sudo."; }

check_system() {
  [ -n "$ARCH" ] || finding "This machine is $(uname -m)." \
    "Use an amd64 or arm64 machine."
  [ -d /run/systemd/system ] || finding "systemd is not running." \
    "Use a distribution that boots with systemd."
}

check_tools() {
  local tool missing=''
  for tool in curl tar gzip sha256sum awk sed grep ip ss mount umount flock; do have "$tool" || missing+=" $tool"; done
  [ -z "$missing" ] || finding "These programs are missing:$missing." \
    "Install them; ip and ss come with iproute2."
}

check_kernel() {
  local feature missing=''
  for feature in net pid mnt ipc uts; do [ -e "/proc/self/ns/$feature" ] || missing+=" $feature-namespaces"; done
  grep -qw overlay /proc/filesystems || modprobe -qn overlay 2>/dev/null || missing+=" overlay"
  [ -e /proc/sys/net/netfilter/nf_conntrack_max ] || modprobe -qn nf_conntrack 2>/dev/null || missing+=" nf_conntrack"
  [ -z "$missing" ] || finding "The kernel lacks:$missing." \
    "Install the distribution's full kernel and its modules, and reboot."
}

check_cgroups() {
  local controller missing='' unified=/sys/fs/cgroup/cgroup.controllers
  for controller in cpu cpuset memory pids; do
    grep -qsw "$controller" "$unified" || [ -e "/sys/fs/cgroup/$controller/cgroup.procs" ] || missing+=" $controller"
  done
  [ -z "$missing" ] || finding "These cgroup controllers are off:$missing." \
    "Add cgroup_enable=NAME for each to the kernel's command line, and reboot."
  if [ ! -e "$unified" ] && ! is_older "$KUBELET_VERSION" v1.35.0; then
    finding "Kubelet $KUBELET_VERSION wants cgroup v2." \
      "Boot with systemd.unified_cgroup_hierarchy=1."
  fi
}

is_older() { [ "$1" != "$2" ] && printf '%s\n' "$1" "$2" | sort -VC; }

check_swap() {
  [ "$(grep -cs '^/' /proc/swaps)" -gt 0 ] 2>/dev/null || return 0
  finding "Swap is on, and the kubelet would refuse to start." \
    "Run swapoff -a, and take swap out of /etc/fstab. Skipping this check lets the kubelet run with swap."
}

# 60 is curl's status for a certificate that does not verify, and 51 was before 7.62.
certificate_failed() { [ "$API_STATUS" = 60 ] || [ "$API_STATUS" = 51 ]; }

check_api_address() {
  [ "$API_STATUS" = 0 ] || certificate_failed ||
    finding "The API server at $API_URL does not answer: ${API_REPLY%%$'\n'*}" \
      "Open the way to it, or make a script with --api-server set to an address that this machine can reach."
}

check_api_certificate() {
  ! certificate_failed ||
    finding "The certificate at $API_URL is not this cluster's: ${API_REPLY%%$'\n'*}" \
      "Check this machine's clock, and that nothing intercepts TLS. If the cluster's CA has changed, make a new script."
}

check_clock() {
  local now theirs skew
  now=$(date +%s)
  theirs=$(sed -n 's/^[Dd]ate: //p' <<<"$API_REPLY" | tr -d '\r')
  if [ -n "$theirs" ] && theirs=$(date -d "$theirs" +%s); then
    skew=$((now - theirs))
  else
    skew=$((now < MADE_AT ? now - MADE_AT : 0))
  fi
  # Certificates are backdated by five minutes. If this clock is further behind, it sees a new one as not yet valid.
  [ "${skew#-}" -lt 240 ] || finding "This machine's clock is ${skew#-} seconds off the cluster's." \
    "Set it: timedatectl set-ntp true."
}

check_token() {
  local remedy="Make a new script with kubectl mooring bootstrap, or supply a new token."
  if $JOINED; then
    return
  elif [ -z "$TOKEN" ]; then
    # If the API server does not answer, a machine that has a certificate may have joined, and then needs no token.
    [[ $API_STATUS != 0 && -r $CLIENT_CERT ]] || finding "This machine has not joined, and there is no token." "$remedy"
  elif ! token_is_well_formed; then
    finding "What was supplied is not a bootstrap token." \
      "Supply one of the form abcdef.0123456789abcdef."
  elif request token api /api && [ "$CODE" = 401 ]; then
    finding "The cluster refuses the token: it has expired, or was deleted." "$remedy"
  fi
}

token_is_well_formed() { [[ $TOKEN =~ ^[a-z0-9]{6}\.[a-z0-9]{16}$ ]]; }

check_node_address() {
  local address other remedy="Make a script with another --node-ip or --node-interface, or change the Sites' nodeCIDRs."
  if [ -z "$NODE_IP" ]; then
    finding "${NODE_INTERFACE:-This machine} has no address." "$remedy"
    return
  fi
  for address in ${NODE_IP//,/ }; do
    if [ -z "$(addresses to "$address")" ]; then
      finding "$address is not an address of this machine." "$remedy"
      return
    fi
  done
  if [ ${#SITE_RANGES[@]} -gt 0 ] && ! in_ranges "$NODE_IP" "${SITE_RANGES[@]}"; then
    finding "$NODE_IP is outside Site $SITE (${SITE_RANGES[*]})." "$remedy"
  fi
  for other in "${OVERLAPPING_SITES[@]}"; do
    if in_ranges "$NODE_IP" "${other#*=}"; then finding "Site ${other%=*} would win a node at $NODE_IP." "$remedy"; fi
  done
}

check_service_route() {
  local range family clash
  if $JOINED; then return; fi # by now the CNI may have added routes of its own
  for range in "${SERVICE_RANGES[@]}"; do
    family=-4
    if [[ $range == *:* ]]; then family=-6; fi
    # A gateway for the whole range does no harm. A local network that overlaps it does, and so does a route to a part of it.
    clash=$({ ip "$family" route show root "$range" && ip "$family" route show match "$range" | grep -v ' via '; } |
      awk -v range="$range" '$1 != "default" && !($1 == range && / via /) && !found++')
    [ -z "$clash" ] || finding "The route '${clash% }' overlaps the Service range $range." \
      "Renumber that network: kube-proxy would capture its traffic."
  done
  ip route get "$SERVICE_IP" >/dev/null 2>&1 ||
    finding "There is no route to the ClusterIP $SERVICE_IP." \
      "Add a default route, or one for ${SERVICE_RANGES[0]}. Any gateway will do."
}

check_ports() {
  local port
  if recorded file "$CA_FILE" && systemctl is-active --quiet kubelet; then return; fi
  for port in "${PORTS[@]}"; do
    # The agent and kube-proxy from an earlier join keep running while the kubelet is stopped.
    if [ "$port" -gt 10250 ] && recorded file "$CA_FILE"; then continue; fi
    [ -z "$(ss -Hltn "sport = :$port")" ] || finding "Port $port is in use." \
      "Stop the program that holds it: ss -ltnp 'sport = :$port'."
  done
}

check_http_proxy() {
  local source settings exempt host
  for source in "this shell" systemd; do
    if [ "$source" = systemd ]; then settings=$(systemctl show-environment 2>/dev/null); else settings=$(env); fi
    grep -qiE '^https_proxy=.' <<<"$settings" || continue
    exempt=$(sed -n 's/^no_proxy=//Ip' <<<"$settings" | tr -d "\$'" | tr ',\n' '  ')
    for host in "$API_HOST" "$SERVICE_IP"; do
      is_exempt "$host" "$exempt" && continue
      finding "The HTTPS_PROXY of $source would capture traffic to $host." "Add $API_HOST$(printf ',%s' "${SERVICE_RANGES[@]}") to NO_PROXY there."
      return
    done
  done
}

is_exempt() {
  local entry entries suffix ipv4='^[0-9]+(\.[0-9]+){3}'
  read -ra entries <<<"$2"
  for entry in "${entries[@]}"; do
    suffix=${entry#\*}
    if [[ $entry == '*' || .$1 == *".${suffix#.}" || ($1 == "$SERVICE_IP" && $entry == "${SERVICE_RANGES[0]}") ]]; then return 0; fi
    if [[ $1 =~ $ipv4$ && $entry =~ $ipv4/[0-9]+$ ]] && ((($(as_number "$1") ^ $(as_number "${entry%/*}")) >> (32 - ${entry#*/}) == 0)); then return 0; fi
  done
  return 1
}

as_number() { awk -F. '{ printf "%.0f", (($1 * 256 + $2) * 256 + $3) * 256 + $4 }' <<<"$1"; }

check_other_cluster() {
  local file
  if $JOINED; then return; fi
  if recorded file "$CA_FILE"; then
    if [ -r "$CLIENT_CERT" ] && [ "$(cat "$CA_FILE")" != "$CA" ]; then
      finding "An earlier script joined this machine to another cluster." \
        "Run this script with the argument reset."
    fi
    return
  fi
  for file in "$KUBELET_CONF" "$CLIENT_CERT" /var/lib/kubelet/kubeconfig /var/lib/rancher/{k3s,rke2}/agent/kubelet.kubeconfig; do
    if [ -e "$file" ]; then
      finding "This machine already belongs to a cluster: $file exists." \
        "Take it out with the tool that joined it, such as kubeadm reset."
      return
    fi
  done
}

check_node_name() {
  local credential=token uuid theirs remedy="Give this machine a host name of its own, or make a script with --node-name."
  if ! name_is_valid; then
    finding "The host name is not a valid name for a Node." "$remedy"
    return
  fi
  if [ -r "$CLIENT_CERT" ] && recorded file "$CA_FILE" && [ "$(saved node-name)" != "$NODE_NAME" ]; then
    finding "This machine joined as $(saved node-name), and a Node cannot be renamed." \
      "Run this script with the argument reset first."
    return
  fi
  if $JOINED; then credential=node; else token_is_well_formed || return 0; fi
  get_node "$credential" || return 0
  uuid=$(cat /sys/class/dmi/id/product_uuid 2>/dev/null) theirs=$(field systemUUID)
  # Cloned machines can have the same IDs, so a Ready Node at an address that is not ours also counts as another machine.
  if [ "$(field machineID)" != "$(cat /etc/machine-id)" ] || [[ -n $uuid && ${uuid,,} != "${theirs,,}" ]] ||
    { node_is_ready && [ -z "$(addresses to "$(field address)")" ]; }; then
    finding "The Node $NODE_NAME is another machine, at $(field address | tr -cd '[:print:]')." \
      "$remedy If that machine is gone: kubectl delete node $NODE_NAME."
  fi
}

name_is_valid() { [[ $NODE_NAME =~ ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$ && $NODE_NAME != localhost ]]; }

check_runtime() {
  local kept="This script keeps containerd's config, so"
  if ! have containerd || recorded file "$CONTAINERD_CONF" || recorded file /usr/local/bin/containerd; then return; fi
  if ! read_runtime; then
    finding "containerd cannot read its config." \
      "Fix what 'containerd config dump' reports."
    return
  fi
  if grep -qE '^disabled_plugins = .*\bcri\b' <<<"$RUNTIME_CONFIG"; then
    finding "containerd's CRI plugin is off, as in Docker's packages." \
      "$kept take cri out of disabled_plugins yourself, and restart containerd."
  fi
  if [ -n "$PAUSE_IMAGE" ] && [ "$(runtime_setting . 'sandbox(_image)?')" != "$PAUSE_IMAGE" ]; then
    finding "containerd's pause image is not $PAUSE_IMAGE." \
      "$kept set it there yourself, and restart containerd."
  fi
  if [ -n "$REGISTRY_HOSTS" ] && [ -z "$HOSTS_DIR" ]; then
    finding "containerd has no folder for registry mirrors." \
      "$kept set the registry's config_path to /etc/containerd/certs.d yourself, and restart containerd."
  fi
}

check_downgrade() {
  ! is_older "$KUBELET_VERSION" "$(saved kubelet-version)" ||
    finding "This script would take the kubelet from $(saved kubelet-version) back to $KUBELET_VERSION." \
      "Make a new script."
}
