"""What has happened to each service, and why: logged, and kept on disk."""
