"""`ledgerwork demo`: real workers, a real Postgres and a payment provider, with things going wrong."""
