# Every key is optional: see https://github.com/mooring-dev/mooring/blob/main/docs/configuration.md
roleMode: sync
kubeProxy:
  mode: iptables
