# kubeconfig USER: USER is a YAML mapping.
kubeconfig() {
  printf '%s\n' 'apiVersion: v1' 'kind: Config' 'current-context: mooring' \
    'contexts: [{name: mooring, context: {cluster: mooring, user: kubelet}}]' \
    "clusters: [{name: mooring, cluster: {server: \"$API_URL\", tls-server-name: \"$API_TLS_NAME\", certificate-authority: $CA_FILE}}]" \
    "users: [{name: kubelet, user: $1}]"
}

# The kubelet would write this file itself, but without tls-server-name.
put_node_kubeconfig() { kubeconfig "{client-certificate: $CLIENT_CERT, client-key: $CLIENT_CERT}" | put "$KUBELET_CONF" 600 "$@"; }

# await WHAT TEST: repeats the function TEST until it succeeds. TEST sets WHY when it fails. All waits share one deadline.
await() {
  local reported=$SECONDS
  step "Waiting for $1"
  until WHY='' && "$2"; do
    ((SECONDS < DEADLINE)) || die "gave up after $TIMEOUT seconds: $WHY"
    if ((SECONDS - reported >= 15)); then reported=$SECONDS && say "    not yet: $WHY"; fi
    sleep 1
  done
}

last_kubelet_error() { journalctl --unit kubelet --lines 200 --output cat 2>/dev/null | grep -E '^[EF]' | tail -n 1 | cut -c -300 || true; }

has_certificate() {
  [ ! -r "$CLIENT_CERT" ] || return 0
  WHY="the kubelet has no certificate; see 'kubectl get csr' and 'journalctl -u kubelet'. $(last_kubelet_error)"
  return 1
}

is_registered() {
  if get_node node && [ "$(field bootID)" = "$(cat /proc/sys/kernel/random/boot_id)" ] && kubelet_is_healthy; then return; fi
  WHY="the kubelet has not registered $NODE_NAME; see 'journalctl -u kubelet'. $(last_kubelet_error)"
  return 1
}

kubelet_is_healthy() { curl -q --fail --silent --noproxy '*' --max-time 3 --output /dev/null http://127.0.0.1:10248/healthz; }

# A ClusterIP also answers through the rules that a dead proxy left behind, so the agent must report a live proxy too.
services_work() {
  local site
  if ! get_node node; then
    WHY="the API server does not return the Node"
  elif site=$(field mooring.dev/site) && [ "$site" != "$SITE" ]; then
    WHY="the node is in ${site:+Site }${site:-no Site}, not in $SITE; see 'kubectl mooring explain $NODE_NAME'"
  elif [[ $(field mooring.dev/facts) != *'\"state\":\"live\"'* ]]; then
    WHY="no proxy runs here ($(field mooring.dev/kube-proxy-reason)); see 'kubectl mooring explain $NODE_NAME'"
  elif ! request none service /version; then
    WHY="a proxy runs, but $SERVICE_IP does not answer: ${REPLY%%$'\n'*}; see 'kubectl mooring check --node $NODE_NAME'"
  fi
  [ -z "$WHY" ]
}

# Deletes the kubelet's copy of the token, and removes the token from the script's own file.
erase_token() {
  local text
  rm -rf "$TOKEN_DIR"
  if [ -n "$EMBEDDED_TOKEN" ] && [ -f "$SELF" ] && ! $KEEP_TOKEN; then
    text=$(<"$SELF")
    if [ -w "$SELF" ]; then
      printf '%s\n' "${text//"$EMBEDDED_TOKEN"/}" >"$SELF"
      say "    The token has been taken out of $SELF."
    else
      say "    warning: $SELF holds the token, and cannot be written. Delete it."
    fi
  fi
}

join_cluster() {
  DEADLINE=$((SECONDS + TIMEOUT))
  if $JOINED; then
    put_node_kubeconfig kubelet
  else
    token_is_well_formed || die "there is no bootstrap token to join with"
    systemctl stop kubelet 2>/dev/null || true
    rm -f "$CLIENT_CERT" # the cluster has rejected this certificate, and the kubelet would keep using it
    (umask 077 && mkdir -p "$TOKEN_DIR" && kubeconfig "{token: \"$TOKEN\"}" >"$TOKEN_DIR/kubeconfig")
    put_node_kubeconfig
    touch "$STATE/label-node"
  fi
  start_unit kubelet
  await "the kubelet's certificate" has_certificate
  put_node_kubeconfig
  erase_token
  await "the node to register" is_registered

  # A kubelet sets its labels only on a Node that it creates, and this machine may be coming back to its old one.
  if [ -e "$STATE/label-node" ]; then
    request node api "/api/v1/nodes/$NODE_NAME" --request PATCH --header 'Content-Type: application/merge-patch+json' --data "$LABEL_PATCH" || true
    [ "$CODE" = 200 ] || die "could not label the Node: ${CODE:-$REPLY}"
    rm "$STATE/label-node"
  fi

  if [ "$WAIT" = registered ]; then
    say "$NODE_NAME has registered."
    return
  fi
  await "a ClusterIP to answer" services_work
  say "$NODE_NAME is in Site $SITE, and ClusterIPs work on it."
  get_node node || return 0
  if node_is_ready; then
    say "The node is Ready."
  elif [[ $REPLY == *NetworkPluginNotReady* ]]; then
    say "The node only lacks a CNI: it turns Ready as soon as the cluster's CNI reaches it. Mooring does not install one."
  else
    say "The node is not Ready yet: see 'kubectl describe node $NODE_NAME'."
  fi
}
