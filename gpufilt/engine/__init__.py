"""Gets images filtered: a planner cuts one into blocks, and a runner has each read, filtered and stored."""
