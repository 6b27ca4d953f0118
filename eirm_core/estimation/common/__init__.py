"""What all methods of estimation start from and end in."""
