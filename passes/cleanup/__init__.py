"""What the passes share: which memory may be shared, which layouts matter, and edits to state."""
