"""The `aten` dialect: one op per operator schema."""
