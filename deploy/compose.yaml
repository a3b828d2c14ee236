# A scheduler, workers and MinIO on one host. docs/clusters.md has the steps.
name: distlda

x-locked-down: &locked-down
  # Your own id, so that the containers can read the key and write MinIO's folder. Not 0.
  user: ${DISTLDA_USER:?set DISTLDA_USER to your uid:gid}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-distlda: &distlda
  <<: *locked-down
  image: distlda
  pull_policy: never
  environment:
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a user name for MinIO}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a password for MinIO}
    AWS_EC2_METADATA_DISABLED: "true"
  volumes:
    - ./tls:/etc/distlda/tls:ro
    - ../jobs:/jobs:ro

services:
  minio:
    <<: *locked-down
    image: ${MINIO_IMAGE:?name the MinIO image to use}
    command: [server, /data]
    environment:
      HOME: /tmp
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["./data:/data"]
    restart: unless-stopped

  scheduler:
    <<: *distlda
    # Only here, because services that build one tag at the same time can fail.
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard]
    restart: unless-stopped

  worker:
    <<: *distlda
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, 3GB, --no-dashboard]
    depends_on: [scheduler, minio]
    deploy: {replicas: 2}
    restart: unless-stopped

  job:
    <<: *distlda
    profiles: [job]
    entrypoint: [distlda, run, --scheduler, "tls://scheduler:8786"]
    command: [/jobs/nightly.toml]
    depends_on: [worker]
