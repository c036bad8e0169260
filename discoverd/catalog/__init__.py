"""Pure, with the clock passed in: events become services, views and their freshness."""
