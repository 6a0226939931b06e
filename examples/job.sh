#!/bin/sh
# Prints a Job that holds GPUs for an hour. GPU=nvidia.com/gpu chooses NVIDIA's cards.
set -eu
[ $# = 3 ] || [ $# = 4 ] || { echo "usage: $0 NAME CLASS GPUS [MODELS]" >&2; exit 2; }
cat <<YAML
apiVersion: batch/v1
kind: Job
metadata:
  name: "$1"
  labels: {kueue.x-k8s.io/priority-class: "$2"}
  annotations: {${4:+cede.dev/gpu-models: '$4'}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sh, -c, 'trap "exit 143" TERM; sleep 3600 & wait']
          resources: {limits: {${GPU:-amd.com/gpu}: "$3"}}
YAML
