"""Facts about a program: sizes, layouts, aliasing, devices and costs. Nothing here imports torch."""
