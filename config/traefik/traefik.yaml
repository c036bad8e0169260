# Traefik on 127.0.0.1:8080, in front of the service "web".
# Run in this folder: traefik --configFile traefik.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  http:
    address: 127.0.0.1:8080

providers:
  # By default Traefik sits on a change for up to 2 s, after its poll has counted as a receipt.
  providersThrottleDuration: 10ms
  http:
    endpoint: http://127.0.0.1:7380/v1/traefik
    pollInterval: 500ms
  file:
    filename: routers.yaml
