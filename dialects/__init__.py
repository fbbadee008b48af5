"""The dialects, the schema and effects tables, and the op builder."""
