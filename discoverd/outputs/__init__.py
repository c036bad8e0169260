"""Each output knows the hub and the model, never etcd or another output."""
