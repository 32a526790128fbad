"""An agent's settings, and their binding to the tables of its solution."""
