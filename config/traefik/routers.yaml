# Routers are yours. Each of discoverd's services is NAME@http.
http:
  routers:
    web:
      rule: PathPrefix(`/`)
      service: web@http
