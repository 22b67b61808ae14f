# From the repository's root: docker build --file deploy/Dockerfile --tag inferlab .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

# There is no Vulkan driver here, so the embedded engine runs on the CPU.
FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home inferlab
COPY --from=build /out/bin/inferlab /usr/local/bin/inferlab
# Kubernetes can check runAsNonRoot only against a number.
USER 10001
WORKDIR /home/inferlab
ENTRYPOINT ["inferlab"]
CMD ["--help"]
