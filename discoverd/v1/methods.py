"""The names that the server and its clients share."""

SERVICE = "discoverd.v1.Discovery"
GET = f"/{SERVICE}/Get"
WATCH = f"/{SERVICE}/Watch"

OWN_AGENT = "discoverd-cli/"  # the commands route no traffic, so drain receipts skip them
