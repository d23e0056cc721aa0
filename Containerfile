# The agent's image. Run `make dist` first: it leaves the static binary in target/release.
FROM scratch
COPY target/release/replace-node /replace-node
COPY LICENSE /licenses/LICENSE
USER 65532:65532
# Fails the build if the binary is not the static one.
RUN ["/replace-node", "--version"]
EXPOSE 8080
ENTRYPOINT ["/replace-node"]
