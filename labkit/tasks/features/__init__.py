"""Feature maps, which turn state-action pairs into rows of numbers. Start at maps.py."""
