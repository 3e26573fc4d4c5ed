"""How an exercise is defined, and how an answer is checked."""
