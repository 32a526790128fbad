"""Rows, values, versions, records and messages: the types of an agent, with no I/O."""
