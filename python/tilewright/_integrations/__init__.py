"""The drop-ins. Each takes a call only if it understands all of it, and else leaves it alone."""
