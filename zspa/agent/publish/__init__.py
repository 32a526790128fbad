"""From a change in the solution to a message in the outbox."""
