# Write your own routers here. Refer to each of discoverd's services as NAME@http.
http:
  routers:
    web:
      rule: PathPrefix(`/`)
      service: web@http
      middlewares: [retry]
  middlewares:
    # Traefik retries a request only if no instance has received it.
    retry:
      retry: {attempts: 3}
