"""The key prefixes of the rows that share a snapshot with the power meters' rows.

Each starts with the byte 0xFF, which never occurs in UTF-8, so these keys can't collide with a meter id.
"""

HOME_KEY_PREFIX = b"\xffh"
INTERVAL_KEY_PREFIX = b"\xffi"
ROLLUP_KEY_PREFIX = b"\xfft"
WEATHER_KEY_PREFIX = b"\xffw"
