# Two shards with a standby each. Pods 2I and 2I + 1 are shard I. docs/kubernetes.md makes the image and the Secret.
apiVersion: v1
kind: Service
metadata:
  name: psd
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the two psds of a pair must find each other before they are ready
  selector: {app: psd}
  ports: [{name: psd, port: 7164}, {name: frames, port: 7165}, {name: metrics, port: 9164}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: psd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: psd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: psd
spec:
  serviceName: psd
  replicas: 4
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: psd}
  template:
    metadata:
      labels: {app: psd}
    spec:
      terminationGracePeriodSeconds: 300 # a primary that cannot hand over saves
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: psd}}}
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
          # Kubernetes turns $$ into $.
          command: [sh, -c, 'exec psd --shard=$$((POD / 2))/2 --partner=psd-$$((POD ^ 1)).psd:7164 "$$@"', psd]
          args:
            - --listen=0.0.0.0:7164
            - --data-dir=/var/lib/psd
            - --etcd=etcd:2379
            - --tcp-port=7165
            - --metrics=0.0.0.0:9164
            - --tls-cert=/run/secrets/psd/server.crt
            - --tls-key=/run/secrets/psd/server.key
            - --train-tokens=/run/secrets/psd/train.token
            - --admin-tokens=/run/secrets/psd/admin.token
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            # For psctl, and the last two also for reaching the partner.
            - {name: PS_SERVERS, value: "psd-0.psd:7164|psd-1.psd:7164,psd-2.psd:7164|psd-3.psd:7164"}
            - {name: PS_TLS_CA, value: /run/secrets/psd/server.crt}
            - {name: PS_TOKEN_FILE, value: /run/secrets/psd/admin.token}
          ports:
            - {name: psd, containerPort: 7164}
            - {name: frames, containerPort: 7165}
            - {name: metrics, containerPort: 9164}
          readinessProbe:
            exec: {command: [psctl, --timeout=2, status, --in-sync]}
            periodSeconds: 5
            timeoutSeconds: 5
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
