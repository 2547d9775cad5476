"""The functions on arrays that need no table, and `ConstantPool`."""
