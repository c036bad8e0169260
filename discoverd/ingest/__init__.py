"""Runs the catalog on the event loop: paces its changes, slices its long work, and logs both."""
