"""The names of the service and its methods, for the server and the client."""

SERVICE = "discoverd.v1.Discovery"
GET = f"/{SERVICE}/Get"
WATCH = f"/{SERVICE}/Watch"
