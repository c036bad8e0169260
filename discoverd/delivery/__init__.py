"""The one way out: consumers wait for sets and acknowledge them, and receipts read that."""
