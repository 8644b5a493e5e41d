# From the root of the checkout: docker build -f deploy/Dockerfile -t oarlock .
FROM debian:12-slim AS build
COPY scripts/system-packages.txt /tmp/
RUN apt-get update \
    && sed '/^\[dev\]/,$d; /^#/d; s/ .*//' /tmp/system-packages.txt | xargs apt-get install -y --no-install-recommends
COPY . /source
RUN python3 -m venv /opt/oarlock && /opt/oarlock/bin/pip install --no-cache-dir /source
# The Debian packages that hold the shared libraries which the build linked.
RUN ldd /opt/oarlock/bin/trainer /opt/oarlock/lib/*/site-packages/oarlock/_core*.so \
        /opt/oarlock/lib/*/site-packages/oarlock/oarlock-serve \
    | awk '$2 == "=>" { print "*/" $1 }' | xargs dpkg-query --search | cut -d: -f1 | sort -u >/tmp/libraries.txt

FROM debian:12-slim
COPY --from=build /tmp/libraries.txt /tmp/
RUN apt-get update \
    && xargs apt-get install -y --no-install-recommends python3 tini </tmp/libraries.txt \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/oarlock /opt/oarlock
COPY examples /opt/examples
ENV PATH=/opt/oarlock/bin:$PATH PYTHONUNBUFFERED=1
USER 65534:65534
# The first process of a container gets no signal for which it has no handler, so tini takes that place.
ENTRYPOINT ["tini", "--"]
CMD ["oarlock", "--help"]
