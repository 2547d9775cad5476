"""`HashTable` and `Index`, and what all tables share: the schema, a base class and files."""
