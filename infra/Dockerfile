# Run from the repository root: docker build -f infra/Dockerfile -t wattsift:0.1.0 .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/wattsift \
    && /opt/wattsift/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim-bookworm
COPY --from=build /opt/wattsift /opt/wattsift
# numba needs a writable directory for its cache of compiled code.
ENV PATH=/opt/wattsift/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba WATTSIFT_HTTP_PORT=9464
USER 10001
HEALTHCHECK --start-period=180s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz')"]
ENTRYPOINT ["wattsift"]
CMD ["worker"]
