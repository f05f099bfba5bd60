"""Plans, waves and transactions. It emits events and prints nothing."""
