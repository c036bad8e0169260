"""All that talks to etcd: one `connection`, chosen by `endpoints`, and the `mirror` on top."""
