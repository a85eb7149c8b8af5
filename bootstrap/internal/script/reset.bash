# Prints the install record's entries of one kind, newest first.
entries() { sed -n "s/^$1 //p" "$INSTALL_RECORD" | tac; }

# Prints the mounts at or under a path, deepest first, each ending in NUL.
mounts_under() {
  local root mount
  root=$(realpath -m -- "$1")
  while read -r _ _ _ _ mount _; do
    printf -v mount '%b' "${mount//\\/\\0}" # the kernel writes spaces and the like in octal
    if [[ $mount/ == "$root"/* ]]; then printf '%s\0' "$mount"; fi
  done </proc/self/mountinfo | sort -zr
}

# Unmounts before it deletes: a mounted volume holds users' data, and rm --one-file-system does not stop at a bind mount.
remove_tree() {
  local mount mounts
  if [ ! -L "$1" ]; then
    mapfile -d '' mounts < <(mounts_under "$1")
    # Make the mounts private first, or unmounting under a bind mount would propagate to its source.
    for mount in "${mounts[@]}"; do mount --make-rprivate "$mount" 2>/dev/null || true; done
    for mount in "${mounts[@]}"; do umount -- "$mount" 2>/dev/null || true; done
    mapfile -d '' mounts < <(mounts_under "$1")
    [ ${#mounts[@]} = 0 ] || die "${mounts[0]} is busy, so $1 was left as it is. Unmount it, and run reset again."
  fi
  rm -rf --one-file-system -- "$1"
}

# Removes only the kubelet's containers, because containerd may also serve Docker.
remove_pods() {
  local id namespace ctr
  have ctr && read_runtime && systemctl start containerd 2>/dev/null || return 0
  ctr=(timeout 10 ctr --address "$SOCKET" --namespace k8s.io)
  DEADLINE=$((SECONDS + TIMEOUT))
  await "the pods to end" kill_pods
  for id in $("${ctr[@]}" containers list --quiet); do
    namespace=$("${ctr[@]}" containers info "$id" | sed -n 's|.*"/var/run/netns/\(cni-[-0-9a-f]*\)".*|\1|p' | sed -n 1p)
    if [ -n "$namespace" ]; then ip netns delete "$namespace" 2>/dev/null || true; fi
    "${ctr[@]}" containers delete "$id"
  done
}

kill_pods() {
  local tasks id status
  tasks=$("${ctr[@]}" tasks list) || { WHY="containerd does not answer" && return 1; }
  while read -r id _ status; do
    [ "$id" != TASK ] || continue
    WHY="the container $id is $status"
    if [ "$status" = RUNNING ]; then
      # --all signals the cgroup, and misses the main process if systemd has moved it out. Then delete would hang.
      "${ctr[@]}" tasks kill --all --signal KILL "$id"
      "${ctr[@]}" tasks kill --signal KILL "$id"
    else
      "${ctr[@]}" tasks delete --force "$id"
    fi >/dev/null 2>&1 || true
  done <<<"$tasks"
  [ -z "$WHY" ]
}

reset_machine() {
  local path unit name
  begin_changes
  if [ ! -e "$INSTALL_RECORD" ]; then
    rm -rf "$STATE"
    say "This script has installed nothing here."
    return
  fi
  name=$(saved node-name)
  step "Stopping the kubelet and its pods"
  if recorded file "$CA_FILE"; then
    systemctl stop kubelet 2>/dev/null || true
    remove_pods
  fi
  for unit in $(entries enabled); do systemctl disable --quiet --now "$unit" 2>/dev/null || true; done
  # If containerd stays installed, restart it so that it drops the pods' state. Its other containers survive a restart.
  if recorded file "$CA_FILE"; then systemctl try-restart containerd 2>/dev/null || true; fi

  step "Removing what was installed"
  rm -rf "$TOKEN_DIR"
  while read -r path; do remove_tree "$path"; done < <(entries tree)
  while read -r path; do
    rm -f -- "$path" "$path.mooring-new"
    if [ -e "$STATE/replaced$path" ]; then cp -a -- "$STATE/replaced$path" "$path"; fi
  done < <(entries file)
  while read -r path; do rmdir -- "$path" 2>/dev/null || true; done < <(entries dir) # a folder that holds other files stays
  systemctl daemon-reload
  rm "$INSTALL_RECORD"
  rm -rf "$STATE"
  say "Done. The firewall was not touched, so kube-proxy's rules stay until the next reboot."
  [ -z "$name" ] || say "Now remove the Node: kubectl delete node $name"
}
