# Traefik on 127.0.0.1:8080, in front of the service "web".
# Run in this folder: traefik --configFile traefik.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  http:
    address: 127.0.0.1:8080

providers:
  # Apply changes at once. By default Traefik may wait 2 s after a poll, but a drain receipt
  # assumes that a change applies as soon as Traefik has polled it.
  providersThrottleDuration: 10ms
  http:
    endpoint: http://127.0.0.1:7380/v1/traefik
    pollInterval: 500ms
  file:
    filename: routers.yaml
