# The agent's image. Run `make dist` first: it leaves the static binary in target/release.
FROM scratch
COPY target/release/replace-node /replace-node
COPY LICENSE /licenses/LICENSE
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/replace-node"]
