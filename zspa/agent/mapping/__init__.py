"""From a record's fields to a table's columns: expressions, conversion and schemas."""
