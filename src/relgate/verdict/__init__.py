"""Deciding on a run. Everything here is a pure function: it reads no file or clock, and prints nothing."""
