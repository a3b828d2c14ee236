"""One thin module for each command, and what they share. No command imports another."""
