"""Questions about a kernel that change nothing."""
