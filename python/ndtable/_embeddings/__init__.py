"""`EmbeddingTable` with its settings and optimizers, and `Replica`, which serves it."""
