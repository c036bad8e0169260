"""A view becomes endpoints: each address once, with host names resolved where needed."""
