"""What lets a job stop at any moment and run again: drafts, checkpoints and the reuse of steps."""
