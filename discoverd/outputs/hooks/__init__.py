"""Hooks: keep a rendered file and a command in step with a service's set."""
