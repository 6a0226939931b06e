apiVersion: v2
name: cede
description: A GPU scheduler for teams that share a cluster
type: application
version: 0.1.1
appVersion: 0.1.1
kubeVersion: ">=1.30.0-0"
