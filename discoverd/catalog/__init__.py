"""Pure and synchronous: etcd's events in, the views that changed out."""
