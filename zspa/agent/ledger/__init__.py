"""An agent's own database. No other package runs SQL on it."""
