# Two shards with a volume each, and four trainers as an indexed Job, over TLS and with tokens.
# Needs Kubernetes 1.29 or later. docs/kubernetes.md makes the image and the two Secrets.
apiVersion: v1
kind: Service
metadata:
  name: psd
spec:
  clusterIP: None
  publishNotReadyAddresses: true # so that no resolver remembers a starting shard's name as unknown
  selector: {app: psd}
  ports: [{name: psd, port: 7164}, {name: frames, port: 7165}, {name: metrics, port: 9164}]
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
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7164
        runAsGroup: 7164
        fsGroup: 7164 # gives psd its volume and its Secret
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: psd
          image: localhost/psd:latest
          imagePullPolicy: IfNotPresent
          args:
            - --shard=$(SHARD)/2
            - --tcp-port=7165
            - --metrics=0.0.0.0:9164
            - --tls-cert=/run/secrets/psd/server.crt
            - --tls-key=/run/secrets/psd/server.key
            - --train-tokens=/run/secrets/psd/train.token
            - --admin-tokens=/run/secrets/psd/admin.token
          env:
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            # For psctl, through kubectl exec.
            - {name: PS_SERVERS, value: "psd-0.psd:7164,psd-1.psd:7164"}
            - {name: PS_TLS_CA, value: /run/secrets/psd/server.crt}
            - {name: PS_TOKEN_FILE, value: /run/secrets/psd/admin.token}
          ports:
            - {name: psd, containerPort: 7164}
            - {name: frames, containerPort: 7165}
            - {name: metrics, containerPort: 9164}
          # Kubernetes' gRPC probe has no TLS. This port opens when the checkpoints are loaded, as the other does.
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            limits: {memory: 8Gi} # psd's budget is 80% of it
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/psd}
            - {name: secret, mountPath: /run/secrets/psd, readOnly: true}
      volumes:
        - {name: secret, secret: {secretName: psd-server, defaultMode: 0440}}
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
  # One lost trainer or shard fails all trainers. Counted for each index, that is one failure.
  backoffLimitPerIndex: 20
  maxFailedIndexes: 0
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5 # an evicted trainer must be gone when its replacement asks for its rank
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7164
        runAsGroup: 7164
        fsGroup: 7164
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: localhost/psd:latest # replace these two lines with your own trainer's
          command: [tutorial]
          imagePullPolicy: IfNotPresent
          env:
            - {name: PS_SERVERS, value: "psd-0.psd:7164,psd-1.psd:7164"}
            - {name: PS_TRAINERS, value: "4"}
            - {name: PS_TLS_CA, value: /run/secrets/psd/server.crt}
            - {name: PS_TOKEN_FILE, value: /run/secrets/psd/train.token}
            - {name: PS_CHECKPOINT_SECONDS, value: "600"}
            - {name: PS_RECOVERY, value: roll-back}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: secret, mountPath: /run/secrets/psd, readOnly: true}]
      volumes:
        - {name: secret, secret: {secretName: psd-client, defaultMode: 0440}}
