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
    # In integers and with halves to even, exactly as the report page's script does it.
    value, unit = min(value, 10**100), base**power
    digits = 2 if 200 * value < 1999 * unit else 1 if 20 * value < 1999 * unit else 0
    rounded, rest = divmod(value * 10**digits, unit)
    rounded += 2 * rest + rounded % 2 > unit
    return f"{rounded / 10**digits:.{digits}f}{units[power]}"
