"""From a message to a row in the solution. `intake.py` shows the order of the steps."""
