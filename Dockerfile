FROM golang:1.25 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags=-s -o /warren ./cmd/warren && mkdir /data

FROM scratch
COPY --from=build /warren /warren
COPY --from=build --chown=65534:65534 /data /data
USER 65534:65534
EXPOSE 5672 15672
HEALTHCHECK --interval=5s CMD ["/warren", "ping"]
ENTRYPOINT ["/warren", "-amqp", ":5672", "-management", ":15672"]
