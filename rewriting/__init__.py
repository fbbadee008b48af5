"""The tools that passes change a program with."""
