# From the root of the checkout:
#   docker build --file examples/deploy/Dockerfile --tag soloist .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# With .git, from which `worker version` gets its answer.
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /worker ./cmd/worker

# It brings root certificates, and a shell for the scripts of command actions.
FROM alpine:3
COPY --from=build /worker /usr/local/bin/worker
USER 65532:65532
ENV SOLOIST_LISTEN=:7480 SOLOIST_LOG_FORMAT=json
EXPOSE 7480
HEALTHCHECK CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:7480/healthz"]
ENTRYPOINT ["worker"]
CMD ["serve"]
