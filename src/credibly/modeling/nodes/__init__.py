"""Models made of conjugate nodes, and the messages that pass between them."""
