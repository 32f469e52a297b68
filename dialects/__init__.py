"""The ptx and tile dialects."""
