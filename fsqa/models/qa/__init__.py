"""Extractive question answering: windows, spans, experts and their mixture."""
