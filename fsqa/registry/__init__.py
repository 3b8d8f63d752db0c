"""Registered models: their versions, promotion and model cards."""
