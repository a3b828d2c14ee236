# The scheduler's HTTP port asks for no certificate and can retire workers, so only the operator
# may reach it. This takes effect where the cluster's network enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distlda-scheduler
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: distlda, dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8786}]
    - ports: [{port: 8787}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
