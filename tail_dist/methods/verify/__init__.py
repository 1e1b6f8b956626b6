"""The verdict: whether the repair worked, judged with no reward."""
