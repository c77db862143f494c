# Only for layers=fuse. A pod with `runtimeClassName: yolo` runs on the nodes that have this label.
# Give it to those that have the config.toml beside this file.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: yolo
handler: runc
scheduling:
  nodeSelector:
    yolofs: "true"
