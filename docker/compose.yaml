# A Dask scheduler and workers on one host. See docs/cloud.md.
#   DATA=/path/to/data docker compose -f docker/compose.yaml run --rm job \
#       gpuclust kmeans shards/ -k 1000 -o out --scheduler tcp://scheduler:8786
# Dask runs whatever code it is sent, so no port is published and the network has no way out.
name: gpuclust

x-node: &node
  image: gpuclust:cpu
  build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
  networks: [cluster]
  init: true
  user: "${RUN_AS:-10001}"

services:
  scheduler:
    <<: *node
    command: dask scheduler --port 8786 --no-dashboard

  worker:
    <<: *node
    command: dask worker tcp://scheduler:8786 --nworkers 1 --nthreads ${THREADS:-2} --no-dashboard
    depends_on: [scheduler]
    deploy: { replicas: "${WORKERS:-2}" }
    restart: on-failure
    volumes: ["${DATA:?Set DATA to the folder that holds the input}:/data:ro"]

  # The rows are divided among the workers that are there at the start, so the job waits for all of them.
  ready:
    <<: *node
    profiles: [job]
    depends_on: [worker]
    command:
      - python
      - -c
      - |
        from distributed import Client
        with Client("tcp://scheduler:8786", timeout=300) as client:
            client.wait_for_workers(${WORKERS:-2}, timeout=300)

  job:
    <<: *node
    profiles: [job]
    depends_on:
      ready: { condition: service_completed_successfully }
    volumes: ["${DATA:?Set DATA to the folder that holds the input}:/data"]

networks:
  cluster:
    internal: true
