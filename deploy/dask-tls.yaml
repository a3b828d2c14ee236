# Mutual TLS for the scheduler, the workers and the client. Point DASK_CONFIG at this file.
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: /etc/distlda/tls/ca.crt
      scheduler: {cert: /etc/distlda/tls/tls.crt, key: /etc/distlda/tls/tls.key}
      worker: {cert: /etc/distlda/tls/tls.crt, key: /etc/distlda/tls/tls.key}
      client: {cert: /etc/distlda/tls/tls.crt, key: /etc/distlda/tls/tls.key}
  scheduler:
    # Pre-emption kills workers under tasks that did nothing wrong.
    allowed-failures: 10
    # These pages ask for no certificate, so only the health check is served.
    # kubernetes/cluster.yaml adds the routes that the Dask operator needs.
    http: {routes: [distributed.http.health]}
  worker:
    http: {routes: [distributed.http.health]}
