"""Counts and sizes as people read them: `8.18 G`, `97.7 MiB`."""


def format_count(value: int) -> str:
    return _scaled(value, 1000, ["", " K", " M", " G", " T", " P", " E"])


def format_bytes(value: int) -> str:
    return _scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])


def _scaled(value: int, base: int, units: list[str]) -> str:
    power = 0
    while 2 * value >= 1999 * base**power and power + 1 < len(units):
        power += 1
    if not power:
        return f"{value}{units[0]}"
    figure = min(value, 10**100) / base**power
    return f"{figure:.{2 if figure < 9.995 else 1 if figure < 99.95 else 0}f}{units[power]}"
