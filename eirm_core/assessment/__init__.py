"""Work that takes several fits, several cycles or an item bank."""
