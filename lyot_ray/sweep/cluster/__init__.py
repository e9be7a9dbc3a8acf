"""What more than one machine takes: capacity, joining, shipping code, shared storage."""
