"""What a workspace has accumulated: listing, comparing and repeating runs, and freeing disk."""
