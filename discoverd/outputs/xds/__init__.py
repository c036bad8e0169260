"""State-of-the-world ADS (LDS, CDS and EDS) for Envoy and proxyless gRPC."""
