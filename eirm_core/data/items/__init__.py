"""The item table, the marking of raw answers, and the scored responses that result."""
