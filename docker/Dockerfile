# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t gpuclust:cpu .
#   docker build -f docker/Dockerfile --target cuda -t gpuclust:cuda .
# BASE is any image with Python 3.11 or newer and its venv module.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS installed
ENV PATH=/opt/venv/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    NUMBA_CACHE_DIR=/var/cache/gpuclust/numba \
    CUPY_CACHE_DIR=/var/cache/gpuclust/cupy \
    CUDA_CACHE_PATH=/var/cache/gpuclust/driver \
    MPLCONFIGDIR=/tmp/matplotlib
COPY . /opt/source
# A copy of the source that was made on Windows may have CRLF.
RUN sed -i 's/\r$//' /opt/source/docker/entrypoint.sh && chmod 755 /opt/source/docker/entrypoint.sh
RUN python3 -m venv /opt/venv && pip install "/opt/source[dask,hdf5,plot,s3]"
# Some versions of Numba know a source file by its time, of which a layer keeps whole seconds only.
# The cache is open to every user, since clusters assign their own.
RUN find /opt/venv -path '*/gpuclust/*.py' -exec touch -d 2020-01-01 {} + \
    && python -m compileall -q /opt/venv/lib/*/site-packages/gpuclust \
    && python /opt/source/docker/compile_ahead.py \
    && chmod -R a+rwX /var/cache/gpuclust \
    && useradd --uid 10001 --create-home gpuclust \
    && install -d -o gpuclust /data
WORKDIR /data
ENTRYPOINT ["/opt/source/docker/entrypoint.sh"]
CMD ["gpuclust", "--help"]

FROM installed AS cuda
# CUDA comes from wheels, so the host needs only a driver. Use cuda12 for drivers older than 580.
ARG CUDA=cuda13
RUN pip install "cupy-${CUDA}x[ctk]>=14.2"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM installed AS cpu
USER 10001
