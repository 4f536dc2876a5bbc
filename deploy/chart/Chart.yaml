apiVersion: v2
name: stowbox
description: Sandboxes and durable workspaces for coding agents, a pod each
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
