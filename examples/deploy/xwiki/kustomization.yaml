# Adds the worker to the pods of XWiki's Helm chart, which has no setting for a
# sidecar. post-render.sh supplies chart.yaml. See docs/xwiki-guide.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [chart.yaml]
# "xwiki" is the name of the chart's StatefulSet, here and below.
patches:
  - path: worker.yaml
    target: {kind: StatefulSet, name: xwiki}
replacements:
  - source: {kind: StatefulSet, name: xwiki, fieldPath: "spec.template.spec.containers.[name=xwiki].image"}
    targets:
      - select: {kind: StatefulSet, name: xwiki}
        fieldPaths: ["spec.template.spec.initContainers.[name=soloist-core].image"]
