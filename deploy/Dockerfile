# One image for the scheduler, the workers and the client, so that their versions match.
# From the repository's root: docker build -f deploy/Dockerfile -t distlda .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY distlda /source/distlda
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[s3]" && rm -r /source
COPY deploy/dask-tls.yaml /etc/distlda/dask.yaml

ENV DASK_CONFIG=/etc/distlda/dask.yaml \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba
USER 10001:10001
WORKDIR /tmp
CMD ["distlda", "--help"]
