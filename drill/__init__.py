"""Breaks copies of the candidate on purpose, to show that the gate then says NO-GO."""
