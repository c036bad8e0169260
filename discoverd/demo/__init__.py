"""`discoverd demo`, and the sample service that it and the compose file run."""
