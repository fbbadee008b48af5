"""What finds and runs passes. The passes themselves are in the folder above."""
