"""Hyperparameter tuning: the values to try, the trials, and what became of them."""
