# Needs the Dask operator, and the secrets distlda-tls and distlda-storage: see docs/clusters.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: distlda
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &non-root
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - {name: tls, secret: {secretName: distlda-tls, defaultMode: 288}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: scheduler
          image: &image registry.example.com/distlda:0.1.0
          args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard]
          env:
            # The operator has no certificate, so it retires workers and autoscales over HTTP.
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: '["distributed.http.health", "distributed.http.scheduler.api"]'
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext: &locked-down
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/distlda/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: distlda
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        # The operator looks this port up by name. network-policy.yaml closes it to others.
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *non-root
      volumes: *volumes
      containers:
        - name: worker
          image: *image
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 3GB, --no-dashboard]
          env:
            # The operator's own value starts with tcp://.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://distlda-scheduler:8786"}
          envFrom:
            - secretRef: {name: distlda-storage}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: *locked-down
          volumeMounts: *mounts
