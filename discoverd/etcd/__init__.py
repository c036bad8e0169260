"""All that talks to etcd. The `mirror` lists, watches and proves, and emits the model's events."""
