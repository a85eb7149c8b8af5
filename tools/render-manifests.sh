#!/usr/bin/env bash
# Renders manifests/install.yaml and the kustomize base from the chart's default values.
# Usage: render-manifests.sh HELM, from the top of the checkout.
set -euo pipefail
export LC_ALL=C

render=("$1" template mooring manifests/chart --namespace kube-system --include-crds --kube-version 1.30.0)
notice="# Code generated from manifests/chart by 'make generate'. DO NOT EDIT."
base=manifests/kustomize/base

# tidy puts the notice above Helm's output, and drops its "# Source:" comments and repeated separators.
tidy() {
  echo "$notice"
  awk '/^# Source: / || /^$/ && !crd { next } /^kind: / { crd = $2 == "CustomResourceDefinition" } !($0 == "---" && last == "---") { print } { last = $0 }'
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${render[@]}" >"$work/all"
"${render[@]}" --output-dir "$work" >/dev/null

tidy <"$work/all" >manifests/install.yaml
rm -rf "$base" && mkdir -p "$base"
printf '%s\n' "$notice" 'apiVersion: kustomize.config.k8s.io/v1beta1' 'kind: Kustomization' 'resources:' >"$base/kustomization.yaml"
for file in "$work"/mooring/{crds,templates}/*.yaml; do
  tidy <"$file" >"$base/${file##*/}"
  echo "  - ${file##*/}" >>"$base/kustomization.yaml"
done
