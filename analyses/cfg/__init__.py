"""Control flow: dominators, loops, liveness and barrier intervals."""
