# From the repository root: docker build -f deploy/Dockerfile -t quoin .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -pgo=cmd/quoin/cpu.pgo \
      -ldflags "-s -w -X github.com/quoinkv/quoin/internal/version.release=$VERSION" \
      -o /image/usr/local/bin/quoin ./cmd/quoin \
 && ln -s quoin /image/usr/local/bin/etcd \
 && install -d -m 1777 /image/tmp \
 && install -d -m 0700 -o 65532 -g 65532 /image/var/lib/quoin \
 && install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt

# There is no USER because kubeadm runs `etcd` on files that belong to root.
# Elsewhere, run the image as user 65532, which owns the data directory.
FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
# Any flag, variable or config file overrides both defaults. If you replace CMD, the member listens on localhost, as etcd does.
ENV QUOIN_DEFAULT_DATA_DIR=/var/lib/quoin
EXPOSE 2379 2380
ENTRYPOINT ["quoin"]
CMD ["serve", "--default-listen-client-urls=http://0.0.0.0:2379"]
