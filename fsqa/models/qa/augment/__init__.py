"""Copies of training questions, each with one word replaced by a masked language model."""
