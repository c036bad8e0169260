"""Settings: their shape in `schema`, and how files and flags become them in `load`."""
