"""The plain result that a method returns, and its storage."""
