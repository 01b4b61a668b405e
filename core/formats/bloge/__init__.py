"""`.bloge` files: `parser` reads one into `Syntax`, and `compiler` turns that into a `Graph`."""
