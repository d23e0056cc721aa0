# The agent's image. Run `make dist` first: it leaves the static binary in target/release.
FROM debian:trixie-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ipmitool && rm -rf /var/lib/apt/lists/*
COPY target/release/replace-node /replace-node
COPY LICENSE /licenses/LICENSE
# Makes glibc give back the memory that a run has used.
ENV MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=131072
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/replace-node"]
