"""Time and waiting: pacing, freshness, view lifetime, watchers, receipts and name resolution."""
