"""A partition as the compact arrays that each pass over the responses reads."""
