"""Getting back what a ledger or a domain has lost, and what agents tell each other for that."""
