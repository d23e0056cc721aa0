# The agent's image. Run `make dist` first: it leaves the static binary in target/release.
FROM debian:trixie-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ipmitool && rm -rf /var/lib/apt/lists/*
COPY target/release/replace-node /replace-node
COPY LICENSE /licenses/LICENSE
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/replace-node"]
