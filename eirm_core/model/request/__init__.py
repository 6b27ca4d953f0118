"""What the user asks for, and which side of the model each term belongs to."""
