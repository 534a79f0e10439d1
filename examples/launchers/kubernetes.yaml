# Two shards with a volume each, and four trainers as an indexed job. Needs Kubernetes 1.28 or later.
# Replace the images. With --insecure, every pod that reaches the port can read and change the model.
apiVersion: v1
kind: Service
metadata:
  name: psd
spec:
  clusterIP: None
  selector: {app: psd}
  ports: [{name: psd, port: 7164}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: psd
spec:
  serviceName: psd
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: psd}
  template:
    metadata:
      labels: {app: psd}
    spec:
      terminationGracePeriodSeconds: 300 # at SIGTERM a shard saves
      containers:
        - name: psd
          image: an-image-with-psd
          command: [psd, "--shard=$(SHARD)/2", "--listen=0.0.0.0:7164", --insecure, --data-dir=/var/lib/psd]
          env:
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          readinessProbe:
            grpc: {port: 7164}
          resources:
            limits: {memory: 8Gi} # psd's budget is 80% of it
          volumeMounts: [{name: data, mountPath: /var/lib/psd}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 64Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainers
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 20 # one lost trainer fails all four
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: an-image-with-your-trainer
          command: [python, train.py]
          env:
            - {name: PS_SERVERS, value: "psd-0.psd:7164,psd-1.psd:7164"}
            - {name: PS_TRAINERS, value: "4"}
            - {name: PS_CHECKPOINT_SECONDS, value: "600"}
            - {name: PS_RECOVERY, value: roll-back}
