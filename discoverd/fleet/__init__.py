"""Rules and drain receipts across many sidecars, with etcd as the only go-between."""
