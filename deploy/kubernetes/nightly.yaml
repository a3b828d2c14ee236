# Needs cluster.yaml, and the ConfigMap distlda-jobs: see docs/clusters.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: distlda-nightly
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      # A pod that was evicted or killed resumes. One that chose to fail would only fail again.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [1, 2]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: tls, secret: {secretName: distlda-tls, defaultMode: 288}}
            - {name: jobs, configMap: {name: distlda-jobs}}
            - {name: tmp, emptyDir: {}}
          containers:
            - name: job
              image: registry.example.com/distlda:0.1.0
              args: [distlda, run, /jobs/nightly.toml, --scheduler, "tls://distlda-scheduler:8786", --json]
              envFrom:
                - secretRef: {name: distlda-storage}
              resources:
                requests: {cpu: "1", memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tls, mountPath: /etc/distlda/tls, readOnly: true}
                - {name: jobs, mountPath: /jobs, readOnly: true}
                - {name: tmp, mountPath: /tmp}
