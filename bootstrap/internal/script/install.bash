# Prints the upstream address of a download, without https://. A mirror holds it under the same path.
download_path() {
  local path=${DOWNLOADS[$1]}
  printf '%s\n' "${path//ARCH/$ARCH}"
}

# copy SOURCE FILE: the source is a URL or a path on this machine.
copy() {
  if [[ $1 == /* ]]; then
    cp -- "$1" "$2"
  else
    curl --fail --silent --show-error --location --globoff --retry 5 --connect-timeout 20 --speed-limit 1 --speed-time 60 --output "$2" --url "$1"
  fi || die "could not get ${1/\/\/*@/\/\/}"
}

download() {
  local path file=$STATE/downloads/$1 want got
  path=$(download_path "$1")
  say "    $path"
  copy "${MIRROR:-https:/}/$path" "$file"
  want=${CHECKSUMS[$path]:-}
  if [ -z "$want" ]; then
    copy "${MIRROR:-https:/}/$path.sha256" "$file.sha256"
    want=$(tr -cd '0-9a-f' <"$file.sha256" | cut -c -64)
  fi
  got=$(sha256sum <"$file")
  [ "${got%% *}" = "$want" ] || die "$path has the checksum ${got%% *}, and should have $want; nothing was installed from it"
}

# Fetches and verifies all that is missing before anything is installed.
download_missing() {
  local archive count=0
  step "Downloading what is missing"
  KUBELET=/opt/mooring/bin/kubelet
  if [ ! -e "$KUBELET" ] && [ "$(kubelet --version 2>/dev/null)" = "Kubernetes $KUBELET_VERSION" ]; then
    KUBELET=$(command -v kubelet)
  elif [ ! -x "$KUBELET" ] || [ "$(saved kubelet-version)" != "$KUBELET_VERSION" ]; then
    download kubelet
  fi
  have containerd || download containerd
  have runc || download runc
  CNI_DIR=/opt/cni/bin
  if have containerd; then read_runtime || true; fi
  [ -x "$CNI_DIR/loopback" ] || download cni
  for archive in "${IMAGE_ARCHIVES[@]}"; do
    count=$((count + 1))
    if [[ $archive == /* ]]; then
      [ -r "$archive" ] || die "the image archive $archive is not on this machine"
      ln -s -- "$archive" "$STATE/downloads/image-$count"
    else
      copy "$archive" "$STATE/downloads/image-$count"
    fi
  done
}

# unpack DOWNLOAD FOLDER LAST: installs those of an archive's programs that the folder lacks.
# LAST is installed last, because a later run assumes that all programs are there if LAST is.
unpack() {
  local dir=$STATE/downloads/$1.d file last=''
  [ -e "$STATE/downloads/$1" ] || return 0
  mkdir "$dir"
  tar -xzf "$STATE/downloads/$1" -C "$dir"
  if [ -d "$dir/bin" ]; then dir+=/bin; fi
  for file in "$dir"/*; do
    if [ "${file##*/}" = "$3" ]; then
      last=$file
    elif [ -x "$file" ] && [ ! -e "$2/${file##*/}" ]; then
      put "$2/${file##*/}" 755 <"$file"
    fi
  done
  [ -n "$last" ] || die "$(download_path "$1") holds no $3"
  put "$2/$3" 755 <"$last"
}

prepare_kernel() {
  printf '%s\n' overlay br_netfilter | put /etc/modules-load.d/mooring.conf 644
  modprobe -qa overlay br_netfilter 2>/dev/null || true # they may be built in
  # IPv6 forwarding is left to the CNI, since it stops a machine from taking router advertisements.
  echo 'net.ipv4.ip_forward = 1' | put /etc/sysctl.d/90-mooring.conf 644
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

containerd_config() {
  local capabilities
  capabilities=$(awk '/^CapBnd/ { print $2 }' /proc/self/status)
  printf '%s\n' 'version = 2' '[plugins."io.containerd.grpc.v1.cri"]'
  [ -z "$PAUSE_IMAGE" ] || printf '  sandbox_image = "%s"\n' "$PAUSE_IMAGE"
  # A machine that is itself a container may lack CAP_SYS_RESOURCE, and then no pod may lower its OOM score.
  (((0x$capabilities >> 24) & 1)) || echo '  restrict_oom_score_adj = true'
  cat <<'TOML'
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
TOML
}

install_runtime() {
  local archive pin=()
  step "Setting up containerd"
  if [ -e "$STATE/downloads/runc" ]; then put /usr/local/sbin/runc 755 <"$STATE/downloads/runc"; fi
  if [ -e "$STATE/downloads/containerd" ]; then record_trees /var/lib/containerd /run/containerd /opt/containerd; fi
  unpack containerd /usr/local/bin containerd
  if recorded file "$CONTAINERD_CONF" || { recorded file /usr/local/bin/containerd && [ ! -e "$CONTAINERD_CONF" ]; }; then
    containerd_config | put "$CONTAINERD_CONF" 644 containerd
  fi
  read_runtime || die "containerd cannot read its config: see 'containerd config dump'"
  unpack cni "$CNI_DIR" loopback
  make_dir /etc/cni/net.d
  if [ -n "$REGISTRY_HOSTS" ] && [ -n "$HOSTS_DIR" ]; then printf '%s' "$REGISTRY_HOSTS" | put "$HOSTS_DIR/_default/hosts.toml" 644; fi
  has_unit containerd || put "$UNITS/containerd.service" 644 containerd <<UNIT
[Unit]
Description=containerd
After=network.target
[Service]
Type=notify
ExecStart=$(command -v containerd)
Delegate=yes
KillMode=process
Restart=always
RestartSec=5
TasksMax=infinity
OOMScoreAdjust=-999
[Install]
WantedBy=multi-user.target
UNIT
  start_unit containerd

  for archive in "$STATE"/downloads/image-*; do
    # Pinned images are safe from the kubelet's garbage collector. containerd 1.6 cannot pin.
    if [[ $(ctr images import --help) == *--label* ]]; then pin=(--label io.cri-containerd.pinned=pinned); fi
    ctr --address "$SOCKET" --namespace k8s.io images import "${pin[@]}" "$archive" >/dev/null
  done
}

kubelet_config() {
  printf '%s' "$KUBELET_CONFIG"
  echo "cgroupDriver: $CGROUP_DRIVER"
  echo "containerRuntimeEndpoint: unix://$SOCKET"
  # The stub resolver's address is loopback, which inside a pod is the pod.
  if [ -e /run/systemd/resolve/resolv.conf ]; then echo 'resolvConf: /run/systemd/resolve/resolv.conf'; fi
  if skipped swap; then echo 'failSwapOn: false'; fi
  if skipped cgroups; then echo 'failCgroupV1: false'; fi
}

install_kubelet() {
  step "Setting up the kubelet"
  record_trees /var/lib/kubelet /var/log/{pods,containers} /var/lib/cni /usr/libexec/kubernetes "$KUBELET_CONF"
  record_trees /var/lib/kubelet/{pki,pods,plugins,plugins_registry,pod-resources,device-plugins,checkpoints,{cpu,memory,dra}_manager_state}
  if [ -e "$STATE/downloads/kubelet" ]; then put "$KUBELET" 755 kubelet <"$STATE/downloads/kubelet"; fi
  echo "$KUBELET_VERSION" >"$STATE/kubelet-version"
  echo "$NODE_NAME" >"$STATE/node-name"
  make_dir /etc/kubernetes/manifests
  printf '%s\n' "$CA" | put "$CA_FILE" 644 kubelet
  printf '%s' "$HOST_LABELS" | put /etc/mooring/labels.d/bootstrap 644
  kubelet_config | put /var/lib/kubelet/config.yaml 644 kubelet
  has_unit kubelet || put "$UNITS/kubelet.service" 644 kubelet <<'UNIT'
[Unit]
Description=kubelet
[Install]
WantedBy=multi-user.target
UNIT
  # This drop-in sorts last, so that it overrides those of a kubelet package.
  put "$UNITS/kubelet.service.d/zz-mooring.conf" 644 kubelet <<UNIT
[Unit]
Wants=network-online.target containerd.service
After=network-online.target containerd.service
StartLimitIntervalSec=0
[Service]
ExecStart=
ExecStart=$KUBELET --config=/var/lib/kubelet/config.yaml --kubeconfig=$KUBELET_CONF --bootstrap-kubeconfig=$TOKEN_DIR/kubeconfig \\
  --hostname-override=$NODE_NAME --node-ip=$NODE_IP --node-labels=$NODE_LABELS
Restart=always
RestartSec=5
UNIT
}
