"""The patterns and columns that the cases share in each of their forms."""

REQUEST = '"([A-Z]+) ([^ ]+) HTTP/[0-9.]+" ([0-9]{3}) ([0-9]+)'
BOTS = "(?i)bot/|spider|crawl"
HOST = "^https?://(?:www[.])?([^/]+)/"
CART_TYPE = "cart ARRAY<STRUCT<sku: STRING, quantity: INT>>"
WIDE_COLUMNS = 200
WIDE_NUMBERS = [f"c{n}" for n in range(WIDE_COLUMNS) if n % 4 != 3]
