"""Renderings of a run in progress and of its verdict, one to a module."""
