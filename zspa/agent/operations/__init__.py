"""What a person can ask of an agent, or have it do."""
