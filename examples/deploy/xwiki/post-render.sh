#!/bin/sh
# Reads what Helm rendered, and prints it with the worker added. It needs kubectl.
set -eu
here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$here/kustomization.yaml" "$here/worker.yaml" "$work"
cat >"$work/chart.yaml"
kubectl kustomize "$work"
