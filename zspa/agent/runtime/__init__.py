"""The actor and its duties, which run the engine on an event loop, and the kind's entry point."""
