# Routers are yours. Each of discoverd's services is NAME@http.
http:
  routers:
    web:
      rule: PathPrefix(`/`)
      service: web@http
      middlewares: [retry]
  middlewares:
    # Traefik retries only a request that no instance has seen.
    retry:
      retry: {attempts: 3}
