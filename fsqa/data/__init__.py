"""Files to typed examples."""
