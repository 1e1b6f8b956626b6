"""Walking robots with a faulty driver and the reality gap."""
